"""Small charts. Each is one self-contained `<svg>` string, for a page or for a file of its own."""

from fbp_jax.charts.plots import bar_chart, heatmap, line_chart, scatter

__all__ = ["bar_chart", "heatmap", "line_chart", "scatter"]
