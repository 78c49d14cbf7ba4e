"""Small charts. Each is one self-contained `<svg>` string, for a page or for a file of its own."""

from fbp_jax.analysis.charts.plots import MOST_POINTS, bar_chart, confusion_matrix, heatmap, line_chart, scatter

__all__ = ["MOST_POINTS", "bar_chart", "confusion_matrix", "heatmap", "line_chart", "scatter"]
