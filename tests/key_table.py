"""Writes the table of keys into docs/config.md: `make docs`."""

import re
from pathlib import Path

from fbp_jax.settings.keys import KEYS


def key_table():
    lines = ["| Key | Default | May be | Meaning |", "| --- | --- | --- | --- |"]
    for name, key in KEYS.items():
        if not name.startswith("data.read."):
            mark = " †" if key.affects == "nothing" else ""
            meaning = key.meaning + (
                f". Used if {key.use.when}" if key.use and "denoiser is not none" not in key.use.when else ""
            )
            lines.append(f"| `{name}`{mark} | {str(key.default).lower()} | {key.allowed} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    page = Path(__file__).parents[1] / "docs/config.md"
    page.write_text(re.sub(r"\| Key \|.*\n(\|.*\n)+", lambda _: key_table(), page.read_text()))
