import os
import tempfile

import pytest

import fbp_jax


def pytest_configure(config):
    # One cache for the whole suite, its workers and the commands it starts, apart from the user's own.
    if not hasattr(config, "workerinput"):
        cache = tempfile.TemporaryDirectory(prefix="fbp-test-")
        config.add_cleanup(cache.cleanup)
        os.environ["FBP_CACHE_DIR"] = os.environ.get("FBP_TEST_CACHE_DIR", cache.name)
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def panel_run(tmp_path_factory):
    """The panel method on the demo data. Copy its folder before changing it."""
    return fbp_jax.train("demo", method="panel", workdir=tmp_path_factory.mktemp("panel") / "run")
