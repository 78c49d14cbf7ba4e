import os
import tempfile

import pytest

# Compiling takes most of the tests' time, and two workers already fill two cores.
_QUICK = "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_QUICK}"
os.environ["OPENBLAS_NUM_THREADS"] = "1"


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
    import fbp_jax

    return fbp_jax.train("demo", method="panel", workdir=tmp_path_factory.mktemp("panel") / "run")


@pytest.fixture(scope="session")
def denoiser_run(tmp_path_factory):
    """The same with the panel method's denoiser, which is off by default."""
    import fbp_jax

    folder = tmp_path_factory.mktemp("denoiser") / "run"
    return fbp_jax.train("demo", method="panel", workdir=folder, overrides={"diffusion.denoiser": "velocity"})
