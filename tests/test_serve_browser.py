"""The three screens in a headless Chromium, at a phone's width."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from serving import MARKUP, copy_faces, server, train_small
from support import read_csv

from fbp_jax.apps.cli import main
from fbp_jax.apps.serve.score import MOST_BYTES

pytestmark = pytest.mark.browser

_WIDTH = 390
_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return train_small(tmp_path_factory.mktemp("browser")).folder.parent


@pytest.fixture(scope="module")
def links(folder):
    rating = [f"--rate={copy_faces(folder / 'few', 3)}", f"--votes={folder / 'votes.csv'}", f"--question={MARKUP}"]
    with server(folder / "run", *rating, "--host=127.0.0.1") as (_, links):
        yield links


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "These tests need Chromium or Chrome on the PATH."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_OFFLINE)


@pytest.fixture
def page(browser):
    """Afterwards: no script failed, nothing came from another host, and the page fits the screen."""
    page, errors, requests = browser.new_page(viewport={"width": _WIDTH, "height": 800}, has_touch=True), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in requests)
    assert page.evaluate("document.documentElement.scrollWidth") <= _WIDTH
    page.close()


def test_score(page, links, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{MARKUP}.png", "broken.jpg", "dropped.png"]
    shutil.copy(folder / "photos/face0001.png", names[0])
    Path(names[1]).write_text("not a photo")
    shutil.copy(folder / "photos/face0002.png", names[2])
    page.goto(links["For you"])
    page.get_by_label("Photos to score").set_input_files(names[:2])
    page.evaluate(_DROP, [names[2], [*Path(names[2]).read_bytes()]])
    expect(page.get_by_role("status")).to_have_text("Scored 2 of 3; 1 failed")
    expect(page.get_by_role("heading", level=3)).to_have_text(names)
    expect(page.get_by_role("article").nth(1)).to_contain_text("not a readable")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").press("Enter")
    main(["predict", str(folder / "run"), *names, "--out=scores.csv"])
    assert download.value.path().read_bytes() == Path("scores.csv").read_bytes()

    with Path("huge.jpg").open("wb") as file:
        file.truncate(MOST_BYTES + 1)
    page.get_by_label("Photos to score").set_input_files("huge.jpg")
    expect(page.get_by_role("article").nth(3)).to_contain_text("larger than the limit of 50 MB")


def test_review(page, links, folder):
    page.goto(links["For you"] + "review")
    page.get_by_label("Group of images").select_option("glasses")
    page.get_by_label("Sort by").select_option("Name")
    with page.expect_navigation():
        page.get_by_role("button", name="Show").press("Enter")
    last = page.get_by_role("heading", level=3).all_inner_texts()[0].split()[0]
    assert {row["group"] for row in read_csv(folder / "ratings.csv") if row["image"] == last} == {"glasses"}
    expect(page.get_by_alt_text(last)).to_have_js_property("naturalWidth", 96)
    exclude = page.get_by_role("group", name=last).get_by_role("button", name="Exclude")
    exclude.press("Space")
    expect(exclude).to_have_attribute("aria-pressed", "true")
    page.reload()
    expect(exclude).to_have_attribute("aria-pressed", "true")

    page.get_by_role("link", name="Raters").tap()
    page.wait_for_load_state()
    page.get_by_role("group", name=MARKUP).get_by_role("button", name="Keep").tap()
    expect(page.get_by_role("status")).to_have_text(f"Decision on {MARKUP}: Keep")
    decided = [tuple(row.values()) for row in read_csv(folder / "run/review.csv")]
    assert decided == [(last, "", "", "exclude"), ("", MARKUP, "", "keep")]


def test_rate(page, links, folder):
    def expect_votes(*ratings):
        expect(page.get_by_role("status")).to_have_text(f"ann: {len(ratings)} of 3 rated")
        assert [int(row["rating"]) for row in read_csv(folder / "votes.csv")] == [*ratings]

    page.goto(links["For raters"])
    expect(page.get_by_role("heading", level=2)).to_have_text(MARKUP)
    expect(page.get_by_role("link")).to_have_count(0)
    expect(page.get_by_label("Your name or code")).to_be_focused()
    page.keyboard.type("ann\n")
    expect_votes()
    first = page.get_by_alt_text("The photo to rate").get_attribute("src")
    page.keyboard.press("4")
    expect_votes(4)
    page.keyboard.press("u")
    expect_votes()
    expect(page.get_by_alt_text("The photo to rate")).to_have_attribute("src", first)

    page.route("**/vote", lambda route: route.abort(), times=1)
    page.keyboard.press("1")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    expect_votes()
    page.get_by_role("button", name="2", exact=True).tap()
    expect_votes(2)
    page.reload()
    expect_votes(2)
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect_votes(2, 4)
    page.keyboard.press("5")
    expect_votes(2, 4, 5)
    expect(page.get_by_text("You have rated every photo")).to_be_visible()


def test_a_long_scale_is_a_slider(page, folder, tmp_path):
    with server(f"--rate={folder / 'photos'}", f"--votes={tmp_path / 'votes.csv'}", "--scale=0..100") as (_, links):
        page.goto(links["Open"])
        page.get_by_label("Your name or code").fill("bob")
        page.get_by_role("button", name="Start").tap()
        expect(page.get_by_role("slider")).to_be_focused()
        for key in ("ArrowRight", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(page.get_by_role("status")).to_have_text("bob: 1 of 60 rated")
        expect(page.get_by_role("slider")).to_have_value("50")
    assert [row["rating"] for row in read_csv(tmp_path / "votes.csv")] == ["52"]
