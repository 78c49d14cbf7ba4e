"""The same as `fbp eval`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
