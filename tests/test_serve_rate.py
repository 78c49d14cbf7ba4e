"""Collecting votes, and who can reach the server. None of this needs a run."""

import io
import os
import signal
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from PIL import Image
from serving import FORMULA, client_for, copy_faces, server
from support import read_csv

from fbp_jax.apps.cli import main
from fbp_jax.data.ratings.read import read_dataset


@pytest.fixture
def options(tmp_path):
    return {"rate": copy_faces(tmp_path / "photos", 8), "votes": tmp_path / "votes.csv"}


@pytest.fixture
def client(options):
    with client_for(**options) as client:
        yield client


def flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


def send(client, action, rater, **fields):
    return client.post(f"rate/{action}", json={"rater": rater, **fields}).raise_for_status().json()


def rate(client, rater, ratings):
    """Returns the photos that were shown, and the turn after them."""
    shown, turn = [], send(client, "next", rater)
    for rating in ratings:
        shown.append(turn["photo"])
        turn = send(client, "vote", rater, photo=turn["photo"], rating=rating)
    return shown, turn


def test_a_vote_counts_once_and_an_undo_takes_back_only_that_one(client, options):
    (first, second), _ = rate(client, "ann", [4, 2])
    assert send(client, "vote", "Ann ", photo=second, rating=2)["done"] == 2
    assert [row["rating"] for row in read_csv(options["votes"])] == ["4", "2"]
    for _ in range(2):
        assert send(client, "undo", "ann", photo=second) == {"photo": second, "previous": first, "done": 1, "total": 8}
    send(client, "undo", "bob", photo=first)
    assert [(row["rater"], row["rating"]) for row in read_csv(options["votes"])] == [("ann", "4")]


def test_the_order_is_balanced_and_differs_between_raters(client, options):
    for rater in "abcd":
        rate(client, rater, [3] * 4)
    votes = Counter(row["image"] for row in read_csv(options["votes"]))
    assert len(votes) == 8 and max(votes.values()) <= 3
    assert len({tuple(rate(client, rater, [3] * 8)[0]) for rater in "efgh"}) > 1


def test_training_reads_the_file_as_it_is(options):
    photos = options["rate"]
    (photos / "inner").mkdir()
    for old, new in zip(sorted(photos.glob("*.png")), ["-1.png", '=a,"b".png', "inner/é; x.png"], strict=False):
        old.rename(photos / new)
    votes = photos / "votes.csv"
    with client_for(rate=photos, votes=votes, question="Kind, or not?", scale="-2..2") as client:
        for rater in ("ann", FORMULA, "7"):
            rate(client, rater, [-2, -1, 0, 1, 1, 0, 1, -1])  # Nobody uses the top of the scale.
    data = read_dataset(votes)
    assert sorted(data.paths) == sorted(map(str, photos.rglob("*.png")))
    assert (data.trait, data.scale.values) == ("Kind, or not?", (-2, -1, 0, 1, 2))
    assert Counter(data.ratings.rater) == {"ann": 8, f"'{FORMULA}": 8, "7": 8}
    with client_for(rate=photos, votes=votes, question="Kind, or not?", scale="-2..2") as client:
        assert send(client, "next", FORMULA)["photo"] is None


def test_twenty_raters_lose_no_vote_to_a_kill_and_go_on_where_they_stopped(options):
    def one(rater):
        with httpx2.Client(base_url=links["Open"], trust_env=False, timeout=60) as client:
            shown, _ = rate(client, rater, [1, 2, 3, 4, 5])
            send(client, "undo", rater, photo=shown.pop())
            return shown

    raters = [f"rater {number}" for number in range(20)]
    with server(*flags(options)) as (process, links), ThreadPoolExecutor(20) as pool:
        assert links["Open"].startswith("http://127.0.0.1:")
        shown = [*pool.map(one, raters)]
        process.send_signal(signal.SIGKILL)
    cast = sorted((row["rater"], row["rating"]) for row in read_csv(options["votes"]))
    assert cast == sorted((rater, rating) for rater in raters for rating in "1234")
    with client_for(**options) as client:
        rest, turn = rate(client, raters[0], [3] * 4)
    assert len({*shown[0], *rest}) == 8 and turn["photo"] is None


def test_a_vote_that_cannot_be_saved_leaves_the_file_whole(client, options, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    _, turn = rate(client, "ann", [1])
    before = options["votes"].read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert client.post("rate/vote", json={"rater": "ann", "photo": turn["photo"], "rating": 2}).status_code == 500
    assert options["votes"].read_bytes() == before and send(client, "next", "ann") == turn
    options["votes"].write_bytes(before.rstrip())
    rate(client, "ann", [5])
    assert [row["rating"] for row in read_csv(options["votes"])] == ["1", "5"]


def test_photos_go_by_id_without_metadata_and_broken_ones_are_skipped(tmp_path):
    exif = Image.Exif()
    exif[315] = "an artist"
    Image.new("RGB", (40, 30)).save(tmp_path / "good.jpg", exif=exif)
    (tmp_path / "bad.jpg").write_text("not a photo")
    with client_for(rate=tmp_path, votes=tmp_path / "votes.csv") as client:
        (photo,), turn = rate(client, "ann", [3])
        assert (turn["photo"], turn["total"]) == (None, 1)
        content = client.get(f"rate/photos/{photo}").content
        assert Image.open(io.BytesIO(content)).size == (40, 30) and b"an artist" not in content
        for address in ("rate/photos/good.jpg", "rate/photos/..%2Fvotes.csv", "static/..%2Frate.py", "score"):
            assert client.get(address).status_code == 404


@pytest.mark.parametrize(
    ("change", "status"),
    [
        *(({"rating": rating}, 400) for rating in (6, "3", 2.5, True)),
        *(({"rater": rater}, 400) for rater in (" ", "a" * 61, "a\x00", None)),
        ({"rater": "a" * 20_000}, 413),
        ({"photo": "face0000.png"}, 404),
    ],
)
def test_a_bad_vote_is_refused(client, options, change, status):
    vote = {"rater": "ann", "photo": send(client, "next", "ann")["photo"], "rating": 3}
    assert client.post("rate/vote", json=vote | change).status_code == status
    assert read_csv(options["votes"]) == []


def test_other_hosts_and_origins_are_refused(client):
    for headers in ({"Host": "example.test"}, {"Host": "["}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert client.get("rate", headers=headers).status_code == 403
        assert client.post("rate/next", json={"rater": "ann"}, headers=headers).status_code == 403
    page = client.get("rate", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"})
    assert page.status_code == 200 and "default-src 'self'" in page.headers["Content-Security-Policy"]


def test_bad_options_get_a_clear_error_and_change_no_file(options, tmp_path, capsys):
    def refusal(*arguments):
        assert main(["serve", "--port=0", *arguments]) == 1
        return capsys.readouterr().err

    with client_for(**options) as client:
        rate(client, "ann", [3])
        assert "Another fbp serve" in refusal(*flags(options))
    before = options["votes"].read_bytes()
    assert "--scale 1..5" in refusal(*flags(options), "--scale=1..7")
    assert "--question 'How attractive" in refusal(*flags(options), "--question=Kind?")
    assert "two whole numbers" in refusal(*flags(options), "--scale=7")
    assert "go together" in refusal(flags(options)[0])
    assert "not a folder" in refusal(*flags(options | {"rate": tmp_path / "none"}))
    assert "no run.json" in refusal(str(tmp_path))
    (table := tmp_path / "table.csv").write_text("image,score\na.png,3\n")
    assert "another kind of table" in refusal(*flags(options | {"votes": table}))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal(*flags(options), f"--port={taken.getsockname()[1]}")
    assert options["votes"].read_bytes() == before and table.read_text() == "image,score\na.png,3\n"
