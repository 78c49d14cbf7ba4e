"""Build the TFDS records of SCUT-FBP5500 for the paper's recipe: `python data_prep/scut5500.py FOLDER`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "--config", "scut5500", *sys.argv[1:]]))
