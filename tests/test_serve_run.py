"""The screens that need a run, and training with a review."""

import base64
import html
import io
import json
import re
import shutil
from pathlib import Path

import httpx2
import numpy as np
import pytest
from PIL import Image
from serving import FORMULA, MARKUP, client_for, server, train_small
from starlette.requests import Request
from support import SMALL, read_csv

import fbp_jax
from fbp_jax.analysis.audit import Audit
from fbp_jax.analysis.pages import GIST
from fbp_jax.apps.cli import main
from fbp_jax.apps.serve import score
from fbp_jax.core.errors import FbpError
from fbp_jax.data.demo import demo_dataset
from fbp_jax.data.review import Subject, apply_review, read_review

HEADING = "file,rater,trait,decision\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train_small(tmp_path_factory.mktemp("serve"))


@pytest.fixture(scope="module")
def shared_client(trained):
    with client_for(run=trained.folder) as client:
        yield client


@pytest.fixture
def client(shared_client, trained):
    yield shared_client
    (trained.folder / "review.csv").unlink(missing_ok=True)


def subjects(client, **query):
    page = client.get("review", params=query).raise_for_status().text
    return [json.loads(found) for found in re.findall(r"data-subject='(.*?)'", page)]


def decide(client, decision, **names):
    return client.post("review/decide", json=Subject.named(**names)._asdict() | {"decision": decision})


def test_the_csv_is_that_of_fbp_predict(client, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    face = Image.open(demo_dataset().paths[100])
    face.save("=small.png")
    face.resize((3000, 3000)).save("large.jpg")  # decoded at a reduced size
    Path("broken.jpg").write_text("not a photo")
    Path("empty.png").touch()
    names = ["=small.png", "large.jpg", "broken.jpg", "empty.png"]
    assert main(["predict", str(trained.folder), *names, "--out", "scores.csv"]) == 1
    results = [client.post("score/photo", params={"name": n}, content=Path(n).read_bytes()).json() for n in names]
    heading = html.unescape(re.search(r'data-heading="([^"]*)"', client.get("score").text)[1])
    assert heading + "".join(result["csv"] for result in results) == Path("scores.csv").read_text()
    assert [result["scored"] for result in results] == [True, True, False, False]
    assert "the file is empty" in results[3]["card"]


def test_a_card_shows_the_prediction_and_what_the_network_saw(client, trained):
    path = Path(demo_dataset().paths[101])
    card = client.post("score/photo", params={"name": MARKUP}, content=path.read_bytes()).json()["card"]
    (made,) = trained.predict(path)
    place = (trained.dataset.scores[trained.splits["final"].known] < made.score).mean()
    for text in (f"{made.score:.2f}", f"{made.score_low:.2f} to {made.score_high:.2f}", f"of {place:.0%} of the"):
        assert text in card
    assert re.findall(r"<span>(\d+%)</span>", card) == [f"{share:.0%}" for share in made.votes.values()]
    assert Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', card)[1]))).size == (48, 48)
    Image.new("RGB", (96, 96), "grey").save(blank := io.BytesIO(), "PNG")
    (doubted,) = trained.predict(Image.open(blank))
    assert doubted.warning and doubted.warning in client.post("score/photo", content=blank.getvalue()).json()["card"]
    assert MARKUP not in card and html.escape(MARKUP) in card
    assert all(html.escape(GIST, quote=False) in client.get(s).text.replace("&#39;", "'") for s in ("score", "review"))


def test_a_large_upload_is_refused_unread(client, monkeypatch):
    monkeypatch.setattr(score, "MOST_BYTES", 1000)
    monkeypatch.setattr(Request, "stream", lambda _: pytest.fail("The body was read."))
    for refused in (client.post("score/photo", content=bytes(1001)), client.post("score/photo?size=1001")):
        assert refused.status_code == 413 and "larger than the limit" in refused.json()["csv"]
    assert client.post("score/photo", content=iter([b"of no stated size"])).status_code == 411


def test_review_lists_the_audit_sorted_and_by_group(client, trained):
    audit, data = Audit(trained), trained.dataset
    listed = [subject["file"] for page in (1, 2, 3) for subject in subjects(client, page=page)]
    assert [*dict.fromkeys(listed)] == [row["file"] for row in audit.rows()]
    consensus = {row["file"]: float(row["consensus"]) for row in read_csv(trained.folder / "consensus.csv")}
    wearers = set(data.files[data.group_rows["glasses"]]) & set(listed)
    found = subjects(client, group="glasses", sort="consensus", order="up")
    assert [subject["file"] for subject in found] == sorted(wearers, key=consensus.get)
    by_bias = [subject["rater"] for subject in subjects(client, view="raters", sort="bias")]
    assert (by_bias[0], by_bias[-1], len(by_bias)) == (f"'{FORMULA}", MARKUP, 12)
    page = client.get("review", params={"view": "raters", "group": "glasses"}).text
    votes = sum(map(int, re.findall(r"<dt>Votes</dt><dd>(\d+)", page)))
    assert votes == data.panel_sizes[data.group_rows["glasses"]].sum() and MARKUP not in page


def test_review_serves_a_photo_only_as_it_was_in_training(client, trained):
    address = re.search(r'src="(review/photos/\w+)"', client.get("review").text)[1]
    assert Image.open(io.BytesIO(client.get(address).content)).size == (96, 96)
    path = trained.folder.parent / "photos" / subjects(client)[0]["file"]
    original = path.read_bytes()
    Image.new("RGB", (9, 9)).save(path)
    status = client.get(address).status_code
    path.write_bytes(original)
    assert status == client.get(f"review/photos/{path.name}").status_code == 404


def test_decisions_are_saved_beside_those_made_by_hand(client, trained):
    path, (first, second, *_) = trained.folder / "review.csv", (subject["file"] for subject in subjects(client))
    path.write_text(f"{HEADING}gone.png,,,Exclude\n")
    for decision, file in [("keep", first), ("more_votes", first), ("keep", second), ("", second)]:
        decide(client, decision, file=file).raise_for_status()
    assert read_review(path) == {Subject("gone.png"): "exclude", Subject(first): "more_votes"}
    assert subjects(client)[-1]["file"] == "gone.png"
    for decision in ("", "exclude"):  # A decision on an image that training left out can be withdrawn and made again.
        decide(client, decision, file="gone.png").raise_for_status()
    assert decide(client, "keep", file="other.png").status_code == 404
    assert decide(client, "delete", file=first).status_code == 400
    path.write_text(spoiled := f"{HEADING}a.png,,,perhaps\n")
    assert "line 2" in decide(client, "keep", file=first).text and path.read_text() == spoiled


def test_training_applies_a_review_to_the_same_folder(trained, tmp_path):
    folder, table = shutil.copytree(trained.folder, tmp_path / "run"), trained.folder.parent / "ratings.csv"
    review, before = folder / "review.csv", table.read_bytes()
    review.write_text(text := f"{HEADING}face0003.png,,,exclude\nface0004.png,,,keep\n,'{FORMULA},,exclude\n")
    keys = [f"--config.{key}={value}" for key, value in (SMALL | {"data.test_share": 0.2}).items()]
    assert main(["train", f"--data={table}", f"--workdir={folder}", f"--review={review}", *keys]) == 0
    left = [row for row in read_csv(table) if row["image"] != "face0003.png" and row["rater"] != FORMULA]
    data = fbp_jax.load(folder).dataset
    assert len(data) == 59 and data.votes.sum() == len(left) and FORMULA not in data.ratings.rater
    means = [np.mean([int(row["rating"]) for row in left if row["image"] == file]) for file in data.files]
    np.testing.assert_allclose(data.scores, means)
    assert len(fbp_jax.load(folder / "earlier").dataset) == 60
    assert review.read_text() == text and table.read_bytes() == before


def test_a_review_keeps_to_its_trait_and_reports_what_it_cannot_do(tmp_path, caplog):
    data = demo_dataset().take(np.arange(5))
    traits = [type(data)(**vars(data) | {"trait": name}) for name in ("kind", "calm")]
    excluded = [Subject("face0000.png"), Subject("face0001.png", trait="calm"), Subject(rater="nobody")]
    assert [*map(len, apply_review(traits, dict.fromkeys(excluded, "exclude")))] == [4, 3]
    assert "nobody" in caplog.text
    with pytest.raises(FbpError, match="nothing is left"):
        apply_review([data], {Subject(rater=name): "exclude" for name in data.ratings.rater})
    for text, problem in [("a,b\n", "first line"), (f"{HEADING}a,b,,keep\n", "either"), (f"{HEADING}a\n", "4 cells")]:
        (tmp_path / "review.csv").write_text(text)
        with pytest.raises(FbpError, match=problem):
            read_review(tmp_path / "review.csv")


def test_a_raters_link_reaches_only_the_rate_screen_which_follows_the_run(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "run")
    photos, votes = shutil.copytree(trained.folder.parent / "photos", tmp_path / "moved"), tmp_path / "votes.csv"
    shutil.copy(demo_dataset().paths[200], photos / "new.png")
    with (
        server(folder, f"--rate={photos}", f"--votes={votes}", "--host=127.0.0.1") as (_, links),
        httpx2.Client(base_url=links["For you"], trust_env=False, timeout=60) as owner,
        httpx2.Client(base_url=links["For raters"], trust_env=False, follow_redirects=True, timeout=60) as rater,
    ):
        assert [owner.get(screen).status_code for screen in ("score", "review", "rate")] == [200] * 3
        page = rater.get("").text
        assert "Your name" in page and 'href="review"' not in page
        photo = re.search(r'src="(review/photos/\w+)"', owner.get("review").text)[1]
        for address in ("score", "review", photo, "../rate", "../review", "../wrong/rate"):
            assert rater.get(address).status_code == 404
        assert decide(rater, "keep", file="face0001.png").status_code == 404

        ranked = [row["file"] for row in sorted(read_csv(folder / "consensus.csv"), key=lambda r: int(r["next_vote"]))]
        asked = next(subject["file"] for subject in subjects(owner) if subject["file"] not in ranked[:3])
        decide(owner, "more_votes", file=asked).raise_for_status()
        turn = rater.post("rate/next", json={"rater": "ann"}).json()
        for _ in range(5):
            turn = rater.post("rate/vote", json={"rater": "ann", "photo": turn["photo"], "rating": 3}).json()
    assert [row["image"] for row in read_csv(votes)] == [f"moved/{name}" for name in (asked, "new.png", *ranked[:3])]


def test_a_run_of_two_traits(trained, tmp_path):
    rows = read_csv(trained.folder.parent / "ratings.csv")
    lines = [f"{r['image']},{r['rater']},{trait},{r['rating']}" for r in rows for trait in ("happiness", "sadness")]
    (table := tmp_path / "two.csv").write_text("\n".join(["image,rater,trait,rating", *lines]))
    reading = {"data.read.images": str(trained.folder.parent / "photos"), "data.read.traits": "all"}
    run = fbp_jax.train(data=table, workdir=tmp_path / "run", overrides=SMALL | reading | {"data.test_share": 0.2})
    with client_for(run=run.folder) as client:
        result = client.post("score/photo?name=a", content=Path(demo_dataset().paths[100]).read_bytes()).json()
        assert [line.split(",")[1] for line in result["csv"].splitlines()] == ["happiness", "sadness"]
        assert re.findall("<h4>(.*)</h4>", result["card"]) == ["happiness", "sadness"]
        subject = subjects(client, trait="sadness")[0]
        decide(client, "exclude", **subject).raise_for_status()
    assert read_review(run.folder / "review.csv") == {Subject(subject["file"], trait="sadness"): "exclude"}


def test_without_arguments_the_demo_is_trained_once_and_has_all_three_screens(trained, tmp_path, monkeypatch):
    def train(config, *, method, workdir):
        shutil.copytree(trained.folder, workdir)  # It fails if it is called again.

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fbp_jax.runs.training.train", train)
    for _ in range(2):
        with client_for() as client:
            assert re.findall(r'<a href="(\w+)"', client.get("/").text) == ["score", "review", "rate"]
