"""Files as experiment software, crowd platforms and spreadsheets write them, and the questions that they raise."""

import csv
import re
import shlex
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from test_read_folders import write_workbook

from fbp_jax.apps import cli
from fbp_jax.apps.arguments import _parse
from fbp_jax.core.dataset import Dataset
from fbp_jax.core.errors import FbpError
from fbp_jax.data.ratings import tables
from fbp_jax.data.ratings.read import Source
from fbp_jax.data.traits import read_traits

_rng = np.random.default_rng(1)
FILES = [f"f{i:02}.jpg" for i in range(1, 21)]
PEOPLE = ["Aino", "Bram", "Chidi", "Dara", "Emre", "Femke"]
PANEL, OTHER = (
    np.clip(np.rint(_rng.uniform(1, 7, (20, 1)) + _rng.normal(0, 0.8, (20, 6))), 1, 7).astype(int) for _ in "ab"
)
MEANS, SDS = PANEL.mean(1), PANEL.std(1, ddof=1)
# Each rater's votes in an order of their own, as (trial, image, rater).
TRIALS = [(t, i, j) for j in range(6) for t, i in enumerate(_rng.permutation(20))]
WORDS = ["hideux", "laid", "banal", "moyen", "joli", "beau", "sublime"]


def noise(low, high):
    return int(_rng.integers(low, high + 1))


def log(header, row, panel=PANEL):
    """A row a vote. `row` gets the trial, the image's file, the rater's name and the vote."""
    return [header.split(",")] * bool(header) + [row(t, FILES[i], PEOPLE[j], panel[i, j]) for t, i, j in TRIALS]


def wide(header, row):
    return [header.split(","), *(row(i, FILES[i], PANEL[i].tolist()) for i in range(20))]


def survey(header, row, heading="{}"):
    return [[*header.split(","), *map(heading.format, FILES)], *([*row(j), *PANEL[:, j]] for j in range(6))]


def plain(trial, file, rater, vote):
    return [file, rater, vote]


def write(path, rows, encoding="utf-8", separator=","):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    return path


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def workbook(path, sheets):
    write_workbook(Path(path), sheets)
    return path


def read(command):
    """The dataset that `fbp prepare` reads with these arguments."""
    args = _parse(["prepare", *shlex.split(command)])
    (dataset,) = read_traits(cli._config(args))
    return dataset


def assert_is_the_panel(dataset, raters=None):
    np.testing.assert_allclose(dataset.scores, MEANS, atol=0.006)
    assert [Path(path).name for path in dataset.paths if Path(path).exists()] == FILES
    assert dataset.kind == "means" or dataset.votes.sum() == PANEL.size
    assert raters is None or sorted(set(dataset.ratings.rater)) == raters


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    touch(*(f"stim/{file}" for file in FILES))


def jspsych():
    rows = [["rt", "stimulus", "response", "trial_type", "trial_index", "time_elapsed", "subject_id"]]
    for t, i, j in TRIALS:
        rows += [[900, "<p>Welcome! Press a key.</p>", " ", "html-keyboard-response", 0, 900, PEOPLE[j]]] * (t == 0)
        rows.append(["null", "<div>+</div>", "null", "html-keyboard-response", 2 * t + 1, 999 * t, PEOPLE[j]])
        rows.append([noise(400, 3000), f"img/{FILES[i]}", PANEL[i, j], "image-slider", 2 * t + 2, 1000 * t, PEOPLE[j]])
    return rows


def gorilla():
    rows = [["Event Index", "Participant Private ID", "Trial Number", "Zone Type", "Reaction Time", "Response", "pic"]]
    for t, i, j in TRIALS:
        rows.append([2 * t + 1, 8800 + j, t + 1, "fixation", 499.8, "", FILES[i]])
        rows.append([2 * t + 2, 8800 + j, t + 1, "response_rating_scale", noise(400, 3000), PANEL[i, j], FILES[i]])
    return [*rows, ["END OF FILE"]]


def qualtrics():
    return [
        ["StartDate", "Status", "IPAddress", "ResponseId", *(f"Q4_{n}" for n in range(1, 21))],
        ["Start Date", "Response Type", "IP Address", "Response ID", *(f"Wie hübsch? - {f[:3]}" for f in FILES)],
        ['{"ImportId":"x"}'] * 24,
        *(["2024-05-01", status, "", f"R_x{status}", *[7] * 20] for status in (1, 2, 8)),
        *(["2024-05-02", 0, "10.0.0.1", PEOPLE[j], *PANEL[:, j]] for j in range(6)),
    ]


def shares(total):
    counts = (PANEL[:, :, None] == np.arange(1, 8)).sum(1)
    return wide(
        f"kuva,{','.join(f'osuus_{k}' for k in range(1, 8))},{total}", lambda i, f, _: [f, *(counts[i] / 6).round(3), 6]
    )


NAMES = ",".join(PEOPLE)
READ = {
    "jsPsych": jspsych(),
    "jsPsych with HTML and JSON": log(
        "stimulus,response,rt,run_id",
        lambda t, f, r, v: [f'<img src="img/{f}" width=300>', f'{{"Q0":{v}}}', noise(400, 3000), r],
    ),
    "PsychoPy": log(
        "faceFile,loop.thisRepN,loop.thisN,loop.thisIndex,scale.response,scale.rt,participant,frameRate,",
        lambda t, f, r, v: [f"stim/{f}", 0, t, FILES.index(f), float(v), noise(400, 3000) / 1000, r, 59.9, ""],
    ),
    "Gorilla": gorilla(),
    "Qualtrics with numeric values": qualtrics(),
    "MTurk": [
        *log(
            "HITId,Reward,WorkerId,AssignmentStatus,WorkTimeInSeconds,Input.image_url,Answer.looks,Approve,Reject",
            lambda t, f, r, v: [
                f"H{f[:3]}",
                "$0.02",
                r,
                "Approved",
                noise(3, 40),
                f"https://x.org/a%20b/{f}?dl=1&k=2",
                v,
            ],
        ),
        *([f"H{f[:3]}", "$0.02", "Bot", "Rejected", 1, f"https://x.org/a%20b/{f}?dl=1&k=2", 1] for f in FILES),
    ],
    "Label Studio": log(
        "annotation_id,annotator,id,image,lead_time,rating",
        lambda t, f, r, v: [
            noise(1, 9999),
            PEOPLE.index(r),
            FILES.index(f),
            f"/data/upload/3/0a1b2c3d-{f}",
            noise(10, 99) / 7,
            f'[{{"rating":{v}}}]',
        ],
    ),
    "German, with facts about raters and trials": log(
        "Durchgang,Versuchsperson,Alter,Reiz,Urteil,Reaktionszeit",
        lambda t, f, r, v: [t + 1, r, 20 + 3 * len(r), f[:3], v, noise(400, 3000)],
    ),
    "Chinese": log("图片,评分者,分数", plain),
    "ratings in words beside their numbers": log("cliché,juge,avis,valeur", lambda t, f, r, v: [f, r, WORDS[v - 1], v]),
    "a flag beside the votes": log("foto,quien,nota,conocido", lambda t, f, r, v: [f, r, v, noise(0, 1)]),
    "groups of raters": log("image,rater,rating,land", lambda t, f, r, v: [f, r, v, "NL" if r < "D" else "TR"]),
    "blocks": log("image,rater,rating,part", lambda t, f, r, v: [f, r, v, "AB"[t // 10]]),
    "mixed old prefixes": log("image,rater,rating", lambda t, f, r, v: [("C:\\old\\", "/home/x/y/")[t % 2] + f, r, v]),
    "a thumbnail": log("image,rater,rating,thumb", lambda t, f, r, v: [f, r, v, f"t_{f}"]),
    "a mean copied to every trial": log(
        "vp,bild,rt,wert", lambda t, f, r, v: [r, f, noise(400, 900), MEANS[FILES.index(f)].round(3)]
    ),
    "raters and their statistics": wide(
        f"Nro,kuva,{NAMES},keskiarvo,hajonta,summa",
        lambda i, f, v: [i + 1, f, *v, MEANS[i].round(2), SDS[i].round(2), sum(v)],
    ),
    "raters with names like other columns": wide("image,Day,MS,ID_4,Max,Mode,judge", lambda i, f, v: [f, *v]),
    "numbered raters beside a code": wide("image,pose,r1,r2,r3,r4,r5,r6", lambda i, f, v: [f, i % 3 + 1, *v]),
    "raters numbered in Spanish": wide("foto," + ",".join(f"Juez {j}" for j in range(1, 7)), lambda i, f, v: [f, *v]),
    "two header rows": [["Plaatje", "Beoordelaar", "", "", "", "", ""], *wide(",1,2,3,4,5,6", lambda i, f, v: [f, *v])],
    "a row of means in Polish": [*wide(f"plik,{NAMES}", lambda i, f, v: [f, *v]), ["Średnia", *PANEL.mean(0).round(2)]],
    "means and deviations": wide(
        "visage,moyenne,écart,effectif", lambda i, f, v: [f, MEANS[i].round(3), SDS[i].round(3), 6 + i % 2]
    ),
    "summary rows": [
        *survey("who", lambda j: [PEOPLE[j]]),
        ["M", *MEANS.round(2)],
        ["Std Dev", *SDS.round(1)],
        ["N", *[6] * 20],
    ],
    "summary rows in Italian": [
        *survey("chi,età", lambda j: [PEOPLE[j], 20 + j]),
        ["Media", 22.5, *MEANS.round(1)],
        ["Scarto", 1.9, *SDS.round(2)],
    ],
    "Google Forms in Portuguese": survey(
        "Carimbo de data/hora,Idade", lambda j: [f"01/05/2024 9:0{j}", 20 + j], "Avalie o rosto [{}]"
    ),
    "a row for each rating, with its count": [
        ["image", "rating", "aantal"],
        *([FILES[i], point, np.sum(PANEL[i] == point)] for i in range(20) for point in range(1, 8)),
    ],
    "shares beside a total": shares("vastaajia"),
}


@pytest.mark.parametrize("name", READ)
def test_files_that_need_no_option(name):
    assert_is_the_panel(read(write("t.csv", READ[name])))


def two_traits(header, row, traits):
    return log(header, lambda *cast: [*row(*cast), traits[0]]) + log("", lambda *cast: [*row(*cast), traits[1]], OTHER)


def with_opt_outs(spell):
    return log("image,rater,rating", lambda t, f, r, v: [f, r, spell(v)]) + [
        [f, "Gus", spell(None)] for f in FILES[::2]
    ]


def with_practice(images):
    rows = [["vp", "abschnitt", "bild", "urteil"]]
    for t, i, j in TRIALS:
        rows += [[PEOPLE[j], "Übung", image, noise(1, 7)] for image in images if t == 0]
        rows.append([PEOPLE[j], "Haupt", FILES[i], PANEL[i, j]])
    return rows


ASKED = {
    "two traits in a column": (
        two_traits("image,rater,rating,frage", plain, ["reizend", "nett"]),
        "--where frage=reizend",
    ),
    "two numbered traits": (two_traits("image,rater,rating,q", plain, [1, 2]), "--where q=1"),
    "two traits and no raters": (
        two_traits("foto,nota,tarea", lambda t, f, r, v: [f, v], ["uno", "dos"]),
        "--where tarea=uno",
    ),
    "a trait for each half of the raters": (
        log("image,rater,rating,cond", lambda t, f, r, v: [f, r, v, "a"])
        + log("", lambda t, f, r, v: [f, r + "2", v, "b"], OTHER),
        "--where cond=a",
    ),
    "two traits in two columns": (
        log("bild,vp,hübsch,nett", lambda t, f, r, v: [f, r, v, OTHER[FILES.index(f), PEOPLE.index(r)]]),
        "--rating-column 'hübsch",
    ),
    "two traits for each rater": (
        wide(
            "image," + ",".join(f"{p}_{t}" for t in ("mooi", "lief") for p in PEOPLE),
            lambda i, f, v: [f, *v, *OTHER[i]],
        ),
        "--rating-column mooi",
    ),
    "practice on the same images": (with_practice(FILES[:3]), "--where 'abschnitt!="),
    "practice on other images": (with_practice(["p1.jpg", "p2.jpg"]), "--where 'abschnitt!="),
    "an opt-out": (with_opt_outs(lambda v: f"{v} - {WORDS[v - 1]}" if v else "8 - sans avis"), "--missing=8"),
    "zeros for no answer": (with_opt_outs(lambda v: v or 0), "--missing=0"),
    "a code among named raters": (
        wide(f"image,{NAMES},houding", lambda i, f, v: [f, *v, i % 3 + 1]),
        "--ignore-columns",
    ),
    "a rounded mean among them": (
        wide(f"image,{NAMES},eind", lambda i, f, v: [f, *v, round(MEANS[i])]),
        "--ignore-columns",
    ),
}


@pytest.mark.parametrize("name", ASKED)
def test_a_question_offers_the_option_that_reads_the_votes(name):
    rows, start = ASKED[name]
    with pytest.raises(FbpError) as error:
        read(write("t.csv", rows))
    option = re.search(rf"^  ({re.escape(start)}.*?)   ", str(error.value), re.MULTILINE)[1]
    assert_is_the_panel(read(f"t.csv {option}"))


def test_words_are_not_passed_over_for_a_column_of_numbers():
    with pytest.raises(FbpError, match="--order"):
        read(write("t.csv", log("image,rater,avis,connu", lambda t, f, r, v: [f, r, WORDS[v - 1], noise(0, 1)])))
    assert_is_the_panel(read(f"t.csv --order {','.join(WORDS)}"))


def test_a_row_number_is_not_taken_for_the_stimulus_number():
    touch(*(f"numbered/{n}.jpg" for n in range(1, 21)))
    write("t.csv", log("essai,sujet,visage,note", lambda t, f, r, v: [t + 1, r, FILES.index(f) + 1, v]))
    with pytest.raises(FbpError, match=r"(?s)--image-column essai.*--image-column visage"):
        read("t.csv --images numbered")
    dataset = read("t.csv --images numbered --image-column visage")
    np.testing.assert_allclose(dataset.scores, MEANS[dataset.files.astype(int) - 1])


def test_a_column_of_folders():
    touch(*(f"sets/{folder}/{file}" for folder in ("calm", "glad") for file in FILES))
    write("t.csv", two_traits("image,rater,rating,map", plain, ["calm", "glad"]))
    for images in ("sets", "sets/calm"):
        with pytest.raises(FbpError, match="--image-column map,image"):
            read(f"t.csv --images {images}")
    dataset = read("t.csv --images sets --image-column map,image --group-column folder")
    np.testing.assert_allclose(dataset.scores, np.r_[MEANS, OTHER.mean(1)])
    assert dataset.groups.tolist() == ["calm"] * 20 + ["glad"] * 20
    assert_is_the_panel(read("t.csv --images sets/calm --where map=calm"))


@pytest.mark.parametrize("names", [FILES, [file[:3] for file in FILES]])
@pytest.mark.parametrize("header", ["links,rechts,wahl", "image,other,response"])
def test_comparisons_are_refused_as_such(header, names):
    write("t.csv", [header.split(","), *([*_rng.choice(names, 2, False), noise(0, 1)] for _ in range(60))])
    with pytest.raises(FbpError, match=r"compares images.*Pairwise"):
        read("t.csv")


def test_under_a_given_layout_no_rater_is_dropped_for_their_name():
    raters = ["ID", "MS", "age", "group", "label", "user"]
    assert_is_the_panel(
        read(write("t.csv", wide(",".join(["image", *raters]), lambda i, f, v: [f, *v])) + " --layout raters"), raters
    )


def test_raters_are_recognised_by_their_values():
    assert_is_the_panel(read(write("t.csv", READ["German, with facts about raters and trials"])), PEOPLE)


def test_zeros_that_follow_the_other_votes_are_ratings():
    write("t.csv", log("image,rater,rating", plain, np.clip(PANEL - 2, 0, 5)))
    assert read("t.csv").scale.names == tuple("012345")


def test_everything_left_out_is_counted():
    rows = [
        *READ["MTurk"],
        ["H", "$0.02", "Gus", "Approved", 5, FILES[0], "n/a"],
        ["H", "", "Gus", "Approved", 5, "", 2],
    ]
    with pytest.raises(FbpError, match=r"line 143 has a rating but no image.*--skip-missing"):
        read(write("t.csv", rows))
    notes = "\n".join(read("t.csv --skip-missing").notes)
    assert f"line 2: {rows[1][5]} is rated {rows[1][6]} by Aino" in notes
    for part in ("20 of 142 rows, rejected", "1 of 122 rows, without an image's name: line 143", "1 of 121 cells"):
        assert part in notes
    assert all(repr(name) in notes for name in rows[0][:7])


def test_where():
    write("t.csv", log("image,rater,rating,wave", lambda t, f, r, v: [f, r, v, 1.0 + (r > "C")]))
    assert set(read("t.csv --where wave=2 --where rater!=dara --where rater!=Emre").ratings.rater) == {"Chidi", "Femke"}
    assert set(read("t.csv --where rater=Aino --where rater=Bram").ratings.rater) == {"Aino", "Bram"}
    for where, message in {"wave=3": "'1.0', '2.0'", "wav=1": "no column 'wav'", "wave": "COLUMN=VALUE"}.items():
        with pytest.raises(FbpError, match=message):
            read(f"t.csv --where {where}")


@pytest.mark.parametrize("name", [name for name in ASKED if "two" in name])
def test_each_trait_is_read_from_one_parse(name, monkeypatch):
    source = Source(Path(write("t.csv", ASKED[name][0])))
    monkeypatch.delattr(tables, "read_grids")
    first, second = map(source.read, source.traits)
    assert [first.trait, second.trait] == list(source.traits)
    np.testing.assert_allclose([first.scores, second.scores], [MEANS, OTHER.mean(1)])


def one_rater(j, panel=PANEL):
    return [["bild", "zeit", "urteil"], *([FILES[i], noise(400, 3000), int(panel[i, j])] for i in range(20))]


def test_a_file_or_a_sheet_for_each_rater():
    paths = [write(f"votes/{name}.csv", one_rater(j)) for j, name in enumerate(PEOPLE)]
    assert_is_the_panel(read("votes --images stim"), PEOPLE)
    assert_is_the_panel(read(f"{' '.join(paths)} --images stim"), PEOPLE)
    workbook("t.xlsx", {"Info": [["May", 2024], ["Lab", 3]]} | {name: one_rater(j) for j, name in enumerate(PEOPLE)})
    with pytest.raises(FbpError, match=r"(?s)--sheet Aino.*--sheet all"):
        read("t.xlsx")
    assert_is_the_panel(dataset := read("t.xlsx --sheet all"), PEOPLE)
    assert "Left out the sheet 'Info', which names no images." in dataset.notes


def test_a_file_for_each_trait_is_not_a_file_for_each_rater():
    write("mooi.csv", log("image,rater,rating", plain))
    write("lief.csv", log("image,rater,rating", plain, OTHER))
    with pytest.raises(FbpError, match="--where table=mooi"):
        read("mooi.csv lief.csv")
    write("mooi.csv", one_rater(0))
    write("lief.csv", one_rater(0, OTHER))
    with pytest.raises(FbpError, match="--where table=mooi"):
        read("mooi.csv lief.csv --rating-column urteil")


def test_tables_in_parts():
    halves = {"a.csv": slice(3), "b.csv": slice(3, 6)}
    for path, half in halves.items():
        write(path, wide(",".join(["image", *PEOPLE[half]]), lambda i, f, v, half=half: [f, *v[half]]))
    assert_is_the_panel(read("a.csv b.csv"), PEOPLE)
    rows = survey("participant", lambda j: [PEOPLE[j]])
    for path, half in halves.items():
        write(path, [rows[0], *rows[1:][half]])
    assert_is_the_panel(read("a.csv b.csv"), PEOPLE)
    write("b.csv", log("image,rater,rating", plain))
    with pytest.raises(FbpError):
        read("a.csv b.csv")


def test_a_sheet_is_passed_over_only_if_it_repeats_the_first():
    rows = log("image,rater,rating", lambda t, f, r, v: [f, r, int(v)])
    assert_is_the_panel(read(workbook("t.xlsx", {"Alles": rows, "Aino": rows[:21]})))
    with pytest.raises(FbpError, match="--sheet ALL,More"):
        read(workbook("t.xlsx", {"ALL": rows[:81], "More": rows[:1] + rows[81:]}))
    assert_is_the_panel(read("t.xlsx --sheet ALL,More"))


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("AF-203", "deep/AF-203/CFD-AF-203-077-N.jpg"),
        ("1", "SCUT-FBP-1.jpg"),
        ("X001", "001_03.jpg"),
        ("3", "003_03.jpg"),
        ("a.jpeg", "b/c/d/A.JPG"),
        ("https://x.org/my%20face.png?raw=1", "my face.png"),
        ("IMG [1].jpg", "IMG [1].jpg"),
    ],
)
def test_names(name, file):
    touch(f"pics/{file}", "pics/010_03.jpg", "pics/011_03.jpg")
    dataset = read(write("t.csv", [["image", "rating"], [name, 1], ["010_03", 2]]) + " --images pics")
    assert dataset.paths[dataset.scores.argmin()] == str(Path("pics", file).absolute())


def test_names_that_fit_no_file_or_several():
    write("t.csv", [["image", "rating"], ["x1", 1], ["x2", 2]])
    with pytest.raises(FbpError, match=r"'x1', 'x2'.*'f01.jpg', 'f02.jpg'.*--images"):
        read("t.csv --images stim")
    touch("stim/a/x1.jpg", "stim/b/x1.jpg", "stim/x2.jpg")
    with pytest.raises(FbpError, match=r"(?s)a/x1.jpg.*b/x1.jpg.*--skip-missing"):
        read("t.csv --images stim")
    dataset = read("t.csv --images stim --skip-missing --scale 1..2")
    assert dataset.files.tolist() == ["x2"] and "'x1' could be any of" in "".join(dataset.notes)
    write("t.csv", [["image", "rating"], ["calm/x2.jpg", 1], ["glad/x2.jpg", 2], ["f01.jpg", 3]])
    with pytest.raises(FbpError, match="all fit"):
        read("t.csv --images stim")


def test_an_id_is_not_matched_to_a_stray_picture():
    touch("figure_1.png", "figure_5.png", *(f"images/{n}.jpg" for n in range(1, 5)))
    rows = [["image", "rating"], *([n, n % 3 + 1] for n in range(1, 6))]
    assert read(write("t.csv", rows[:-1])).paths[0].endswith("images/1.jpg")
    with pytest.raises(FbpError, match=r"'5' is only a part of .*figure_5"):
        read(write("t.csv", rows))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_encodings(encoding):
    names = ["Søren.jpg", "façade.jpg", "größe.jpg"]
    names += ["\u2116 5 \u56fe.jpg"] * (encoding != "cp1252")
    touch(*names)
    assert (
        read(write("t.txt", [["image", "rating"], *zip(names, "1234", strict=False)], encoding, "\t")).files.tolist()
        == names
    )


def test_ods_and_xls():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in log("image,rater,rating", plain)
    )
    with zipfile.ZipFile("t.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="a">{rows}</table:table></office:spreadsheet>'
        )
    assert_is_the_panel(read("t.ods"), PEOPLE)
    assert read(f"{shlex.quote(str(Path(__file__).with_name('ratings.xls')))} --images stim").scores.tolist() == [
        1.5,
        4,
    ]


@pytest.mark.parametrize(("name", "kind"), [("t.mat", "MATLAB"), ("t.sav", "binary"), ("t.csv", "binary")])
def test_a_binary_file_is_named_as_one(name, kind):
    Path(name).write_bytes(b"MATLAB 5.0 MAT-file".ljust(116) + bytes(8) + b"\x00\x01IM" + bytes(range(100)))
    with pytest.raises(FbpError, match=kind):
        read(name)


def test_single_votes_are_kept_without_raters_too():
    ratings = read(write("t.csv", [["image", "rating"], ["f01", 12.5], ["f01", 80], ["f02", 33]])).ratings
    assert [column.tolist() for column in vars(ratings).values()] == [[0, 0, 1], ["", "", ""], [12.5, 80, 33]]
    ratings = read(write("t.csv", [["image", "n1", "n2"], ["f01", 2, 1], ["f02", 0, 1]])).ratings
    assert (ratings.image.tolist(), ratings.value.tolist()) == ([0, 0, 0, 1], [1, 1, 2, 2])


def test_one_long_name_does_not_multiply_memory(tmp_path):
    rows = [[FILES[n % 20], f"r{n // 20}", PANEL[n % 20, n % 6]] for n in range(20_000)]
    write("t.csv", [["image", "rater", "rating"], *rows, [FILES[0], "x" * 1000, 3]])
    read("t.csv")  # so that imports are not counted
    tracemalloc.start()
    read("t.csv").save(tmp_path / "dataset.npz")
    loaded, peak = Dataset.load(tmp_path / "dataset.npz"), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert loaded.ratings.rater[-1] == "x" * 1000 and loaded.trait == "rating"
    assert peak < 20e6  # As fixed-width text, the raters alone would take 80 MB.
