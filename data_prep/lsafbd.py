"""Build the TFDS records of LSAFBD for the paper's recipe: `python data_prep/lsafbd.py FOLDER`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "--config", "lsafbd", *sys.argv[1:]]))
