"""The same as `fbp train`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
