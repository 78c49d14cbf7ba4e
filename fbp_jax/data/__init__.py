"""From files on disk to a dataset with its pixels and its splits."""
