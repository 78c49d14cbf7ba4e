"""Tables: every layout, as people save it, against votes that are counted here by hand."""

import csv
from collections import Counter
from fractions import Fraction

import numpy as np
import openpyxl
import pytest

from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings.read import read_dataset
from fbp_jax.settings.reading import ReadOptions

FILES = [f"face{i:02}.jpg" for i in range(24)]
_rng = np.random.default_rng(0)
PANEL = np.clip(np.rint(np.linspace(1, 5, 24)[:, None] + _rng.normal(0, 0.8, (24, 7))), 1, 5).astype(int).tolist()
COUNTS = [[row.count(point) for point in range(1, 6)] for row in PANEL]
MEANS = [round(sum(row) / 7, 4) for row in PANEL]
RATERS = [f"rater{j}" for j in range(1, 8)]
BY_RATER = [list(column) for column in zip(*PANEL, strict=True)]


def beside(*columns):
    return [
        [x for part in row for x in (part if isinstance(part, list) else [part])] for row in zip(*columns, strict=True)
    ]


LAYOUTS = {
    "votes": [["image", "rater", "rating"]]
    + [[f, r, v] for f, *row in beside(FILES, PANEL) for r, v in zip(RATERS, row, strict=True)],
    "raters": [["image", *RATERS], *beside(FILES, PANEL)],
    "images": [["participant", *FILES], *beside(RATERS, BY_RATER)],
    "counts": [["image", 1, 2, 3, 4, 5], *beside(FILES, COUNTS)],
    "labels": [["image", "label"], *beside(FILES, BY_RATER[0])],
    "means": [["image", "mean"], *beside(FILES, MEANS)],
}
SCORES = {"labels": BY_RATER[0], "means": MEANS}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for name in [*FILES, *(f"{letter}.jpg" for letter in "abcdef"), *(f"{i:03}.png" for i in range(1, 13))]:
        (folder / name).touch()
    return folder


@pytest.fixture
def read(tmp_path, photos):
    def read(content, name="ratings.csv", sep=",", **options):
        path = tmp_path / name
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8", newline="")
        elif name.endswith(".xlsx"):
            workbook = openpyxl.Workbook()
            workbook.remove(workbook.active)
            for title, rows in (content if isinstance(content, dict) else {"Sheet1": content}).items():
                sheet = workbook.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            workbook.save(path)
        else:
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, delimiter=sep).writerows(content)
        return read_dataset(path, ReadOptions(**{"images": str(photos), **options}))

    return read


def each_cell(change, rows):
    return [[change(cell) for cell in row] for row in rows]


def decimal_commas(rows):
    return [
        rows[0],
        *each_cell(lambda c: c if isinstance(c, str) else f"{c:.4f}".replace(".", ","), rows[1:]),
    ]


FORMS = {
    "plain": lambda rows: (rows, {}),
    "workbook": lambda rows: ([["Study 2"], [], *([None, *row] for row in rows)], {"name": "r.xlsx"}),
    "tabs": lambda rows: (rows, {"sep": "\t", "name": "r.tsv"}),
    "spaces": lambda rows: (rows, {"sep": " ", "name": "r.txt"}),
    "semicolons and decimal commas": lambda rows: (decimal_commas(rows), {"sep": ";"}),
    "quoted decimal commas": lambda rows: (decimal_commas(rows), {}),
    "upper case": lambda rows: (each_cell(lambda c: str(c).upper(), rows), {}),
    "padding": lambda rows: (each_cell(lambda c: f" {c} ", rows), {}),
    "no extensions": lambda rows: (each_cell(lambda c: str(c).removesuffix(".jpg"), rows), {}),
    "another computer": lambda rows: (each_cell(lambda c: f"C:\\study\\{c}" if c in FILES else c, rows), {}),
    "byte-order mark": lambda rows: ([["\ufeff" + rows[0][0], *rows[0][1:]], *rows[1:]], {}),
    "empty rows": lambda rows: ([[], rows[0], [""] * 3, *rows[1:5], [], *rows[5:], ["  "]], {}),
    "title": lambda rows: ([["Faces, wave 2"], ["File", "export.csv"], ["Version", 2], [], *rows], {}),
    "totals": lambda rows: ([*rows, ["Mean", *[3.21] * (len(rows[0]) - 1)]], {}),
    "joined files": lambda rows: ([*rows[:4], rows[0], *rows[4:]], {}),
    "copied row": lambda rows: ([*rows, rows[2]], {}),
    "reversed": lambda rows: ([row[::-1] for row in (rows[0], *rows[:0:-1])], {}),
    "index": lambda rows: ([["", *rows[0]], *([i, *row] for i, row in enumerate(rows[1:]))], {}),
    "bookkeeping": lambda rows: (
        [
            ["ID", "Timestamp", *rows[0], "Age", "Comment"],
            *([i, "2024-01-02 10:00", *row, 20 + i % 9, "so; so"] for i, row in enumerate(rows[1:])),
        ],
        {},
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_reads_the_same_however_it_is_saved(read, photos, layout, form):
    rows, how = FORMS[form](LAYOUTS[layout])
    dataset = read(rows, **how)
    assert dataset.paths.tolist() == [str(photos / name) for name in FILES]
    assert dataset.scale.names == tuple("12345")
    assert dataset.kind == ("means" if layout == "means" else "votes")
    np.testing.assert_allclose(dataset.scores, SCORES.get(layout, MEANS), atol=1e-4)
    if layout not in SCORES:
        assert dataset.votes.tolist() == COUNTS
    if layout in ("votes", "raters", "images"):
        ratings = dataset.ratings
        found = Counter(zip(ratings.image.tolist(), map(str.lower, ratings.rater), ratings.value.tolist(), strict=True))
        assert found == Counter((i, RATERS[j], PANEL[i][j]) for i in range(24) for j in range(7))


@pytest.mark.parametrize("seed", range(5))
def test_panels_with_gaps_give_the_majority_nearest_the_mean(read, seed):
    rng = np.random.default_rng(seed)
    rows = [
        [int(v) if j == i % 7 or rng.random() < 0.5 else "" for j, v in enumerate(rng.integers(-3, 4, 7))]
        for i in range(24)
    ]
    expected = []
    for row in rows:
        votes = [v for v in row if v != ""]
        mean = Fraction(sum(votes), len(votes))
        expected.append(min((-votes.count(v), abs(v - mean), v) for v in votes)[2])
    dataset = read([["image", *RATERS], *beside(FILES, rows)])
    assert [int(dataset.scale.names[label]) for label in dataset.labels] == expected


@pytest.mark.parametrize(
    ("text", "options", "scores"),
    [
        ("a.jpg 3\nb.jpg\t1\nc.jpg   2\n", {}, [3, 1, 2]),
        ("a.jpg 3,5\nb.jpg 1,25\n", {}, [3.5, 1.25]),
        ("a 3\nb 1\n", {}, [3, 1]),
        ("My ratings\na.jpg 3\nb.jpg 1\n", {}, [3, 1]),
        ("a.jpg very good\nb.jpg bad\n", {"order": "bad,ok,Very good"}, [3, 1]),
        ("a.jpg,ann,3\na.jpg,bo,4\nb.jpg,ann,1\n", {}, [3.5, 1]),
        ("Aufnahme;Urteil\na;3\nb;1\n", {}, [3, 1]),
        ("image,rating\n1.0,3\n2,1\n003,2\n", {}, [3, 1, 2]),
        ("id,score\n2,3\n1,1\n", {}, [1, 3]),
        ("id,photo,score\n1,b,3\n2,a,1\n", {}, [1, 3]),
        ("rater,1,2,3\nann,1,2,5\nbo,2,2,4\n", {}, [1.5, 2, 4.5]),
        ("image,rating\na,4 - attractive\nb,Very plain (1)\nc,2 stars\nd,6 = don't know\n", {}, [4, 1, 2]),
        ("image,rating\n,points\na,4\nb,1\n", {}, [4, 1]),
        ("image,rating\na,1\na,-99\nb,3\nb,999\nc,5\nc,99\nc,NA\n", {}, [1, 3, 5]),
        ("image,rating\na,1\na,9\nb,3\nc,2\nc,0\n", {"missing": "0,9.0"}, [1, 3, 2]),
        ("image,rating\na,10\nb,99\nc,55\nc,-99\n", {}, [10, 99, 55]),
        ("image,rating,n\na,1,3\na,5,1\nb,2,2\n", {}, [2, 2]),
        ("image,mean,sd,n\na,1.5,0.5,2\nb,4.25,1,4\n", {}, [1.5, 4.25]),
        ("image,attractiveness_mean,attractiveness_sd\na,1.5,0.5\nb,4.25,1\n", {}, [1.5, 4.25]),
        ("image,Ann,Max,Bo,age\na,1,2,3,40\nb,4,,5,31\n", {}, [2, 4.5]),
        ("image,r1,r2,mean,min,max\na,1,2,1.5,1,2\nb,4,5,4.5,4,5\n", {}, [1.5, 4.5]),
        ("name,a.jpg,b.jpg\nAnn,1,4\nMax,2,5\n", {}, [1.5, 4.5]),
        ("image,ratings,\n,Ann,Bo\na.jpg,1,2\nb.jpg,4,5\n", {}, [1.5, 4.5]),
        ("image,rating,x1,y1,x2,y2\na,4,1,2,8,9\nb,1,2,2,7,9\n", {}, [4, 1]),
        ("image,n1,n2,n99\na,1,1,3\nb,0,1,0\n", {}, [1.5, 2]),
        ("image,no,yes\na,3,1\nb,0,2\n", {"order": "no,yes"}, [1.25, 2]),
        ("image,n1,n2,n3\na,2,0,1\nb,0,1,0\n", {}, [5 / 3, 2]),
        ("image,low,high\na,3,1\nb,,2\n", {"order": "low,high"}, [1.25, 2]),
        ("image,1,2,3\na,0.5,0.5,0\nb,0,0.25,0.75\n", {}, [1.5, 2.75]),
        ("image,1,2,3,mean\na,1,2,1,2\nb,1,1,3,2.4\n", {}, [2, 2.4]),
        ("image,1,2,3\na,1,2,3\nb,4,4,4\n", {}, [2, 4]),
        ("image,1,2,3\na,0,2,1\nb,4,4,4\n", {"layout": "raters"}, [1, 4]),
        ("image,1,2,3\na,0,1,1\nb,4,4,4\n", {"layout": "counts"}, [2.5, 2]),
        ("a.jpg 1 0 1\nb.jpg 0 0 2\n", {"layout": "counts"}, [2, 3]),
        ("image,rater,rating\na,x,1\na,x,3\nb,x,5\n", {}, [2, 5]),
        ("image,rater,rating\na,x,1\na,x,3\nb,x,5\n", {"repeats": "last"}, [3, 5]),
        ("image,attractive,trust\na,1,4\nb,2,5\n", {"rating_column": "Trust"}, [4, 5]),
        ("image,attr_1,attr_2,trust_1,trust_2\na,1,1,4,3\nb,2,2,5,5\n", {"rating_column": "trust"}, [3.5, 5]),
        (
            ",attractive,,trust,\nimage,r1,r2,r1,r2\na,1,1,4,3\nb,2,2,5,5\n",
            {"rating_column": "trust"},
            [3.5, 5],
        ),
        (
            "image,trait,rating\na,warm,1\na,trust,4\nb,warm,2\nb,trust,5\n",
            {"rating_column": "trust"},
            [4, 5],
        ),
        ("rater,a_warm,a_trust,b_warm,b_trust\nx,1,4,2,5\n", {"rating_column": "trust"}, [4, 5]),
        (
            "who,what,how,much\nx,a,7,1\ny,a,7,2\nx,b,7,5\n",
            {"image_column": "what", "rating_column": "much", "rater_column": "who"},
            [1.5, 5],
        ),
    ],
)
def test_scores(read, text, options, scores):
    np.testing.assert_allclose(read(text, **options).scores, scores)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("image,rating\n", {}, "no rows"),
        ("image,rating\na,\nb,\n", {}, "--rating-column"),
        ("image,age\na,31\nb,45\n", {}, "--rating-column"),
        ("image,rating\nx.jpg,1\ny.jpg,2\n", {}, "--images"),
        ("image,rating\na,1\nb,2\n", {"rating_column": "beauty"}, "no column 'beauty'"),
        ("image,rating\na,1\nb,2\n", {"layout": "wide"}, "--layout wide"),
        ("image,rating\na,1\nb,2\nc,about 3\n", {}, "line 4.*about 3"),
        ("image,rating\na,1\nb,2\nc,3-4\n", {}, "line 4.*3-4"),
        ("image,rating\na,1\nb,2\nc,inf\n", {}, "line 4.*inf"),
        ("image,rating\na,1\nb,3,5\nc,2\n", {}, "line 3.*decimal comma"),
        ("image,rating\na,1,5\nb,3,5\n", {}, "line 2.*decimal comma"),
        ("image,rating,note\na,1,\nb,3,5,\nc,2,\n", {}, "line 3.*decimal comma"),
        ('image,rating\na,1\n"b,2\nc,3\n', {}, "line 3.*quotation"),
        ("image,rating\na,1\n,2\nb,3\n", {}, "line 3.*no image"),
        ("image,rating\na,good\nb,bad\n", {}, "'good', 'bad'.*--order"),
        ("image,rating\na,god\nb,bad\nc,good\n", {"order": "bad,good"}, "line 2.*'god'"),
        ("image,rating\na,3\nb,3\n", {}, "Every rating is 3"),
        ("image,rating\na,1\nb,2\nc,3\nd,5\ne,9\n", {}, "--missing=9.*--scale=1..9"),
        ("image,rating\na,1\nb,2\nc,3\nd,5\ne,-1\n", {}, "--missing=-1"),
        ("image,rating\na,0\nb,2\nc,3\nd,5\n", {}, "--missing=0"),
        ("image,rating\na,1\nb,2\nc,3\nd,44\n", {}, "--missing=44"),
        ("image,rating\na,1\nb,6\n", {"scale": "1..5"}, "outside --scale"),
        ("image,attractive,trustworthy\na,1,4\nb,2,5\n", {}, "--rating-column"),
        ("image,Attraktivität,Wärme\na,1,4\nb,2,5\n", {}, "--rating-column"),
        ("image,yes,no\na,1,4\nb,2,5\n", {}, "--layout counts.*--order"),
        ("image,rating,rating2\na,1,4\nb,2,5\n", {}, "--layout raters"),
        ("image,label,score\na,1,4\nb,2,5\n", {}, "--rating-column"),
        ("image,rater,foo,bar\na,x,1,4\nb,x,2,5\n", {}, "--rating-column"),
        ("image,attr_1,attr_2,trust_1,trust_2\na,1,1,4,3\nb,2,2,5,5\n", {}, "--rating-column"),
        ("image,trait,rating\na,warm,1\na,trust,4\nb,warm,2\n", {}, "'warm', 'trust'.*--where trait=trust"),
        ("rater,a_warm,a_trust,b_warm,b_trust\nx,1,4,2,5\n", {}, "'warm', 'trust'.*--rating-column"),
        ("image,Ann,Bo,Alter\na,1,2,40\nb,4,5,31\n", {}, "'Alter'.*--ignore-columns"),
        ("image,1,2,3\na,0,2,1\nb,4,4,4\n", {}, "--layout counts.*--layout raters"),
        ("a.jpg 1 0 1\nb.jpg 0 0 2\n", {}, "--layout"),
        ("image,mean\na,1.5\nb,2\na,3.5\n", {}, "--repeats"),
        ("left,right,rating\na.jpg,b.jpg,1\nc.jpg,d.jpg,2\n", {}, "--image-column"),
        ("image,rating,split\na,1,train\nb,2,holdout\n", {}, "holdout"),
        ("image,rating,split\na,1,train\na,2,test\n", {}, "more than one split"),
    ],
)
def test_refusals_name_the_cause(read, text, options, message):
    with pytest.raises(FbpError, match="(?s)" + message):
        read(text, **options)


def test_a_scale_keeps_its_order_and_its_unused_points(read):
    assert read("image,rating\na,10\nb,9\nc,1\nd,2\n").scale.names == tuple(str(i) for i in range(1, 11))
    assert read("image,rating\na,2\nb,3\n", scale="1..5").class_counts == {
        "1": 0,
        "2": 1,
        "3": 1,
        "4": 0,
        "5": 0,
    }
    assert read("image,n1,n2,n3\na,2,0,0\nb,0,1,0\n").scale.names == tuple("123")
    words = read("image,rating\na,HIGH\nb,low\n", order="Low, Mid, High")
    assert (words.scale.names, words.scale.values) == (("Low", "Mid", "High"), (1, 2, 3))


def test_a_mean_is_shared_between_its_two_nearest_classes(read):
    dataset = read("image,score\na,1.25\nb,2.5\nc,3\n")
    assert dataset.kind == "means"
    assert dataset.votes.tolist() == [[0.75, 0.25, 0], [0, 0.5, 0.5], [0, 0, 1]]
    assert dataset.labels.tolist() == [0, 1, 2]


def test_a_slider_gets_ten_bins_and_keeps_its_scores(read):
    dataset = read("image,rating\na,3\nb,48\nc,97\n")
    assert dataset.scale.values == tuple(range(5, 100, 10))
    assert dataset.scale.names[4] == "40 to 50"
    assert (dataset.labels.tolist(), dataset.scores.tolist()) == ([0, 4, 9], [3, 48, 97])


@pytest.mark.parametrize("seed", range(4))
def test_numbered_columns_are_read_rightly_or_not_at_all(read, seed):
    rng = np.random.default_rng(seed)
    truth = np.linspace(1, 5, 24)
    panels = [np.clip(np.rint(t + rng.normal(0, 0.7, rng.integers(3, 9))), 1, 5) for t in truth]
    counts = [[int((panel == point).sum()) for point in range(1, 6)] for panel in panels]
    dataset = read([["image", 1, 2, 3, 4, 5], *beside(FILES, counts)])
    assert dataset.votes.tolist() == counts
    from_zero = np.clip(np.rint(truth[:, None] + rng.normal(0, 0.7, (24, 5))), 1, 5).astype(int) - 1
    with pytest.raises(FbpError, match="--layout"):
        read([["image", 1, 2, 3, 4, 5], *beside(FILES, from_zero.tolist())])


def test_qualtrics_export(read):
    own = ["StartDate", "Status", "Progress", "ResponseId"]
    rows = [
        [*own, *(f"Q1_{i}" for i in range(24)), "Q2", "Q3_First Click"],
        [
            "Start Date",
            "Response Type",
            "Progress",
            "Response ID",
            *(f"How attractive is this face? - {f[:-4]}" for f in FILES),
            "Your age",
            "Timing - First Click",
        ],
        ['{"ImportId":"x"}'] * 30,
        ["2024-01-01 09:00", "Survey Preview", 100, "R_0", *[1] * 24, 30, 1.2],
        *(["2024-01-02 09:00", "IP Address", 100, f"R_{j + 1}", *row, 3, 2.5] for j, row in enumerate(BY_RATER)),
    ]
    dataset = read(rows)
    assert dataset.votes.tolist() == COUNTS
    assert set(dataset.ratings.rater) == {f"R_{j}" for j in range(1, 8)}


def test_google_forms_export_in_words(read):
    words = ["Very plain", "Plain", "Average", "Pretty", "Very pretty"]
    rows = [["Timestamp", "What is your age?", *(f"Rate each face [{f}]" for f in FILES)]]
    rows += [["2024/01/02 9:00:00 AM", 25, *(words[v - 1] for v in row)] for row in BY_RATER]
    assert read(rows, order=",".join(words)).votes.tolist() == COUNTS
    with pytest.raises(FbpError, match="--order"):
        read(rows)


def test_surveymonkey_export_with_two_traits(read):
    rows = [
        ["Respondent ID", "Collector ID", "How warm?", *[""] * 23, "How attractive?", *[""] * 23],
        ["", "", *FILES, *FILES],
        *([100 + j, 7, *[2] * 24, *row] for j, row in enumerate(BY_RATER)),
    ]
    with pytest.raises(FbpError, match=r"how warm.*how attractive"):
        read(rows)
    dataset = read(rows, rating_column="attractive")
    assert dataset.votes.tolist() == COUNTS
    assert dataset.ratings.rater[0] == "100"


def test_of_several_sheets_one_must_be_meant(read):
    notes = [["About"], ["Collected in", "May"]]
    assert read({"Notes": notes, "Data": LAYOUTS["raters"], "Empty": []}, "r.xlsx").votes.tolist() == COUNTS
    both = {"Summary": LAYOUTS["means"], "Data": LAYOUTS["raters"]}
    with pytest.raises(FbpError, match="--sheet"):
        read(both, "r.xlsx")
    assert read(both, "r.xlsx", sheet="data").votes.tolist() == COUNTS


def test_merged_cells_hold_for_all_their_rows(tmp_path, photos):
    workbook = openpyxl.Workbook()
    for row in [["image", "rating"], [1, 2], [None, 4], [2, 5]]:
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "r.xlsx")
    assert read_dataset(tmp_path / "r.xlsx", ReadOptions(images=str(photos))).scores.tolist() == [3, 5]


def test_subject_group_and_split(read):
    dataset = read("image,rating,Subject,Group,Split\na,1,p1,Old,Training\nb,2,P1,old,VAL\nc,3,NA,,test\n")
    assert dataset.subjects.tolist() == ["p1", "p1", ""]
    assert dataset.groups.tolist() == ["Old", "Old", "unknown"]
    assert dataset.split.tolist() == ["train", "val", "test"]


def test_an_experiments_subjects_are_raters(read):
    dataset = read("subject,group,image,rating\n1,x,a,1\n1,x,b,2\n2,y,a,3\n2,y,b,4\n")
    assert (dataset.subjects, dataset.groups) == (None, None)
    assert dataset.ratings.rater.tolist() == ["1", "1", "2", "2"]


@pytest.mark.parametrize(
    "text",
    [
        "image,rating\nface99,1\nface01,2\nface02,3\n",
        "face99 1\nface01 2\nface02 3\n",
        "rater,face99,face01,face02\nx,1,2,3\n",
    ],
)
def test_a_missing_image_keeps_its_row(read, photos, text):
    assert read(text).paths.tolist() == [str(photos / name) for name in ("face01.jpg", "face02.jpg", "face99")]


def test_a_survey_reports_missing_images_whatever_they_are_called(read):
    assert read("Timestamp,a,b,zoe\n9:00,1,2,2\n9:01,2,3,1\n").files.tolist() == ["a", "b", "zoe"]
    assert read("rater,a.jpg,b.jpg,my c.jpg\nx,1,2,3\n").files.tolist() == ["a.jpg", "b.jpg", "my c.jpg"]


def test_a_flag_is_not_taken_for_a_rater(read):
    with pytest.raises(FbpError, match="--rating-column"):
        read([["image", "Punkte", "Brille"], *beside(FILES, BY_RATER[0], [1, 2] * 12)])


def test_paths(tmp_path, photos):
    (tmp_path / "Pics").mkdir()
    for name in ("my photo.JPG", "x.jpg", "y.jpg", "y.png"):
        (tmp_path / "Pics" / name).touch()
    table = tmp_path / "list.txt"
    table.write_text(f"pics\\My Photo.jpg 1\n./Pics/x 2\nPics/x.jpg 4\n{photos / 'a.jpg'} 5\n")
    dataset = read_dataset(table)
    expected = {f"{tmp_path}/Pics/my photo.JPG": 1, f"{tmp_path}/Pics/x.jpg": 3, f"{photos}/a.jpg": 5}
    assert dict(zip(dataset.paths, dataset.scores, strict=True)) == expected
    table.write_text("Pics/x 1\nPics/y 2\n")
    with pytest.raises(FbpError, match=r"y.jpg.*y.png.*\n.*--images"):
        read_dataset(table)


def test_files_that_are_not_tables(tmp_path):
    for name, message in {"a.csv": "UTF-8", "a.xlsx": "workbook", "a.zip": "unpacked"}.items():
        (tmp_path / name).write_bytes(b"\xff\xfe\x00")
        with pytest.raises(FbpError, match="(?s)" + message):
            read_dataset(tmp_path / name)
    with pytest.raises(FbpError, match="does not exist"):
        read_dataset(tmp_path / "nothing.csv")
