"""The report's style sheet in a real browser."""

import os
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image

from fbp_jax.analysis import charts, pages
from fbp_jax.analysis.report.plots import Plot

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


@pytest.mark.skipif(not FIREFOX, reason="needs Firefox")
def test_captions_do_not_cover_charts_in_firefox(tmp_path):
    chart = charts.line_chart({"line": ([0, 1], [0, 1])}, title="Title", x_label="Axis")
    figures = pages.ENVIRONMENT.get_template("parts.html").module.figures
    section = f"<section>{figures([Plot(chart, 'Short.'), Plot(chart, 'Long. ' * 40)])}</section>"
    # Charts are painted black and captions a see-through red, so that any overlap is dark red.
    paint = "svg { filter: brightness(0) } figcaption { position: relative; color: transparent; background: #f008 }"
    style = (files("fbp_jax.analysis") / "templates/style.css").read_text()
    (tmp_path / "page.html").write_text(f"<!doctype html><style>{style}{paint}</style><main>{section}</main>")
    shot = ["--window-size=1100,800", "--screenshot", tmp_path / "page.png", (tmp_path / "page.html").as_uri()]
    subprocess.run([FIREFOX, "--headless", "--offline", *shot], env=os.environ | {"HOME": str(tmp_path)}, check=True)
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int)
    on_paper, on_chart = ((np.abs(pixels - red).max(2) < 4).sum() for red in ((255, 119, 119), (136, 0, 0)))
    assert on_paper > 10_000 and on_chart == 0
