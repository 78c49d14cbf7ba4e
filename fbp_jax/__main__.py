import sys

from fbp_jax.apps.cli import main

sys.exit(main())
