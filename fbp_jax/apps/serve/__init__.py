"""`fbp serve`: a local page with three screens, to score photos, review labels and collect votes."""
