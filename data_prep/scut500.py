"""Build the TFDS records of SCUT-FBP for the paper's recipe: `python data_prep/scut500.py FOLDER`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "--config", "scut500", *sys.argv[1:]]))
