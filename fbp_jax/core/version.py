"""The release, which pyproject.toml and each run record."""

VERSION = "0.3.0"
