import sys

from fbp_jax.cli import main

sys.exit(main())
