"""Build the TFDS records of CelebA for the paper's recipe: `python data_prep/celeba.py FOLDER`."""

import sys

from fbp_jax.apps.cli import main

if __name__ == "__main__":
    sys.exit(main(["prepare", "--config", "celeba", *sys.argv[1:]]))
