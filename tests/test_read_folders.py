"""The named datasets' folders, in small copies of their layouts, and class folders."""

import openpyxl
import pytest

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.known import scut
from fbp_jax.data.ratings.known.catalogue import KNOWN, locate
from fbp_jax.data.ratings.read import read_dataset
from fbp_jax.settings.reading import ReadOptions

VOTES = {"AF1": [2, 2, 3, 3, 5], "AM7": [4, 4, 4, 1, 1], "CF10": [1, 1, 1, 1, 2], "CM2": [5, 5, 5, 4, 4]}
FIRST_RELEASE = dict(zip(VOTES, ["fty1", "mty7", "ftw10", "mtw2"], strict=True))


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FBP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, newline="")


def write_workbook(path, sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    workbook.save(path)


def make_scut5500(folder, votes=VOTES, rename=str, sheet="ALL"):
    rows = [["Rater", "Filename", "Rating", "original Rating"]]
    rows += [[j + 1, f"{rename(face)}.jpg", v, 5] for face, row in votes.items() for j, v in enumerate(row)]
    write_workbook(folder / "All_Ratings.xlsx", {sheet: rows, "Asian_female": rows[:6]})
    for face in votes:
        write(folder / "Images" / f"{rename(face)}.jpg")
    lists = folder / "train_test_files"
    write(lists / "All_labels.txt", "".join(f"{rename(f)}.jpg {sum(v) / 5}\n" for f, v in votes.items()))
    write(
        lists / "5_folders_cross_validations_files/cross_validation_2/test_2.txt",
        f"{rename('AM7')}.jpg 2.8\n",
    )
    write(lists / "split_of_60%training and 40%testing/test.txt", f"{rename('CM2')}.jpg 4.6\r\n")
    return folder


@pytest.mark.parametrize(("rename", "sheet"), [(str, "ALL"), (FIRST_RELEASE.get, "all_images")])
@pytest.mark.parametrize("given", ["v2", "", "v2/Images", "v2/train_test_files"])
def test_scut5500(tmp_path, given, rename, sheet):
    folder = make_scut5500(tmp_path / "v2", rename=rename, sheet=sheet)
    before = set(tmp_path.rglob("*"))
    dataset = read_dataset(tmp_path / given)
    assert dataset.name == "scut5500"
    assert dataset.paths.tolist() == [f"{folder}/Images/{rename(face)}.jpg" for face in VOTES]
    assert dataset.labels.tolist() == [1, 3, 0, 4]
    assert dataset.scores.tolist() == [3, 2.8, 1.2, 4.6]
    assert dataset.groups.tolist() == ["Asian women", "Asian men", "Caucasian women", "Caucasian men"]
    assert {k: v.tolist() for k, v in dataset.official.items()} == {
        "fold2": [0, 1, 0, 0],
        "official_60_40": [0, 0, 0, 1],
    }
    assert dataset.ratings.value[dataset.ratings.image == 1].tolist() == VOTES["AM7"]
    assert set(tmp_path.rglob("*")) == before


def test_ties_go_lower_in_scut5500_and_nearest_the_mean_in_a_table(tmp_path):
    make_scut5500(tmp_path)
    assert read_dataset(tmp_path).labels[0] == 1
    assert read_dataset(tmp_path / "All_Ratings.xlsx").labels[0] == 2


def test_the_workbook_is_parsed_again_only_when_it_changes(tmp_path, monkeypatch):
    read_dataset(make_scut5500(tmp_path))
    with monkeypatch.context() as patch:
        patch.delattr(scut, "open_tables")
        assert read_dataset(tmp_path).scores[0] == 3
    assert read_dataset(make_scut5500(tmp_path, VOTES | {"AF1": [1] * 5})).scores[0] == 1


def test_scut5500_uploaded_again_with_means_alone(tmp_path):
    write(tmp_path / "labels.txt", "CF10.jpg 1.2\nAF1.jpg 3.75\n")
    write(tmp_path / "Images/Images/AF1.jpg")
    dataset = read_dataset(tmp_path)
    assert (dataset.name, dataset.kind, dataset.labels.tolist()) == ("scut5500", "means", [3, 0])
    assert dataset.paths.tolist() == [f"{tmp_path}/Images/Images/{face}.jpg" for face in ("AF1", "CF10")]
    with pytest.raises(FbpError, match="--order cannot be used"):
        read_dataset(tmp_path, ReadOptions(order="a,b"))


@pytest.mark.parametrize("given", ["", "Rating_Collection", "Rating_Collection/Ratings of all raters.xlsx"])
def test_scut500_reads_without_its_images(tmp_path, given):
    rows = [["#Rater", "#image", "Rating"], [1, 1, 3], [2, 1, 2], [1, 2, 5]]
    write_workbook(tmp_path / "Rating_Collection/Ratings of all raters.xlsx", {"Sheet1": rows, "Sheet2": []})
    dataset = read_dataset(tmp_path / given)
    assert (dataset.name, dataset.class_counts) == ("scut500", {"1": 0, "2": 1, "3": 0, "4": 0, "5": 1})
    assert dataset.paths[1] == f"{tmp_path}/Data_Collection/SCUT-FBP-2.jpg"


@pytest.mark.parametrize("images", ["img_align_celeba", "img_align_celeba/img_align_celeba"])
@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celeba_keeps_the_women(tmp_path, suffix, images):
    names = [{2: "Attractive", 20: "Male"}.get(i, f"Other_{i}") for i in range(40)]
    rows = [
        [f"00000{n}.jpg", *[1, 1, attractive], *[1] * 17, male, *[-1] * 19]
        for n, attractive, male in [(1, 1, -1), (2, 1, 1), (3, -1, -1)]
    ]
    if suffix == "txt":
        lines = ["3", " ".join(names) + " ", *(" ".join(f"{cell:>2}" for cell in row) for row in rows)]
    else:
        lines = [",".join(map(str, row)) for row in [["image_id", *names], *rows]]
    write(tmp_path / f"list_attr_celeba.{suffix}", "\r\n".join(lines) + "\r\n")
    write(tmp_path / images / "000001.jpg")
    dataset = read_dataset(tmp_path)
    assert (dataset.name, dataset.scale.names, dataset.labels.tolist()) == ("celeba", ("1", "2"), [1, 0])
    assert dataset.paths.tolist() == [f"{tmp_path}/{images}/00000{n}.jpg" for n in (1, 3)]
    write(tmp_path / f"list_attr_celeba.{suffix}", "\n".join(lines)[:-9])
    with pytest.raises(FbpError, match=f"line {len(lines)}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("identities", "partition", "separator"),
    [
        ("Anno/identity_CelebA.txt", "Eval/list_eval_partition.txt", " "),
        ("identity_CelebA.csv", "list_eval_partition.csv", ","),
    ],
)
def test_celeba_has_its_identities_and_official_partition(tmp_path, identities, partition, separator):
    rows = "".join(f"00000{n}.jpg 1 {male}\n" for n, male in enumerate([-1, 1, -1, -1], 1))
    write(tmp_path / "Anno/list_attr_celeba.txt", f"4\nAttractive Male \n{rows}")
    dataset = read_dataset(tmp_path)
    assert (dataset.subjects, dataset.official) == (None, {})
    for name, values in ((identities, [70, 8, 9, 70]), (partition, [0, 2, 2, 1])):
        lines = [f"00000{n}.jpg{separator}{value}\r\n" for n, value in enumerate(values, 1)]
        write(tmp_path / name, "image_id,value\r\n" * (separator == ",") + "".join(lines[::-1]))
    dataset = read_dataset(tmp_path)
    assert dataset.subjects.tolist() == ["70", "9", "70"]
    assert {k: v.tolist() for k, v in dataset.official.items()} == {"official": [0, 1, 0], "official_val": [0, 0, 1]}
    write(tmp_path / identities, f"000001.jpg{separator}70\n")
    with pytest.raises(FbpError, match=r"no line for 000003\.jpg"):
        read_dataset(tmp_path)


def test_lsafbd_and_other_lists_give_their_split(tmp_path):
    folder = tmp_path / "faces"
    write(folder / "train.txt", "".join(f"/home/lab/img/{i}.jpg {i}\n" for i in range(4)))
    write(folder / "test.txt", "/home/lab/img/4.jpg 4\n")
    write(folder / "img/0.jpg")
    dataset = read_dataset(folder)
    assert (dataset.name, dataset.scale.names) == ("lsafbd", tuple("01234"))
    assert dataset.split.tolist() == ["train"] * 4 + ["test"]
    assert dataset.paths[4] == f"{folder}/img/4.jpg"
    write(folder / "test.txt", "/home/lab/img/4.jpg 3\n")
    assert read_dataset(folder).name == "table"


def test_locate(tmp_path, monkeypatch):
    monkeypatch.setenv("FBP_DATA_DIR", str(tmp_path))
    for name, known in KNOWN.items():
        with pytest.raises(FbpError) as error:
            locate(name)
        assert known.where in str(error.value)
    assert make_scut5500(tmp_path / "renamed") == locate("scut5500")
    make_scut5500(tmp_path / "another")
    with pytest.raises(FbpError, match="several datasets"):
        read_dataset(tmp_path)


def test_class_folders(tmp_path):
    for name in (
        "10/a.jpg",
        "10/._a.jpg",
        "10/Thumbs.db",
        "9/a.jpg",
        "7/deeper/b.PNG",
        ".cache/c.jpg",
        "notes.txt",
    ):
        write(tmp_path / name)
    dataset = read_dataset(tmp_path)
    assert (dataset.name, dataset.split) == ("folders", None)
    assert dataset.class_counts == {"7": 1, "8": 0, "9": 1, "10": 1}
    write(tmp_path / "ratings.csv")
    with pytest.raises(FbpError, match="--layout folders"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, ReadOptions(layout="folders"))) == 3


def test_class_folders_in_words_under_a_split(tmp_path):
    for name in ("train/low/a.jpg", "train/high/b.jpg", "Validation/High/c.jpg", "test/low/d.jpg"):
        write(tmp_path / name)
    with pytest.raises(FbpError, match="--order"):
        read_dataset(tmp_path)
    dataset = read_dataset(tmp_path, ReadOptions(order="low,high"))
    found = {
        (file[-5], split, label)
        for file, split, label in zip(dataset.files, dataset.split, dataset.labels, strict=True)
    }
    assert found == {("a", "train", 0), ("b", "train", 1), ("c", "val", 1), ("d", "test", 0)}


def test_a_folder_needs_ratings(tmp_path):
    write(tmp_path / "images/a.jpg")
    write(tmp_path / "images/b.jpg")
    with pytest.raises(FbpError, match="holds no ratings"):
        read_dataset(tmp_path)
    write(tmp_path / "ratings.csv", "image,rating\na,1\nb,2\n")
    assert read_dataset(tmp_path).paths[0] == f"{tmp_path}/images/a.jpg"
