import os
from pathlib import Path

import pytest
from hypothesis import settings

from chronos_dist import Forecaster
from tests.support import BOLT, CHRONOS_2

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def temporary_home(tmp_path_factory):
    """Ray's head looks for cloud metadata servers unless the home directory holds a cluster config."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
        patch.setenv("XDG_CACHE_HOME", cache)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Ray workers default to nice 15, at which a test in another pytest process would starve them.
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield home


@pytest.fixture(scope="session")
def bolt():
    return Forecaster(BOLT, precision="float32")


@pytest.fixture(scope="session")
def chronos2():
    return Forecaster(CHRONOS_2, precision="float32")


@pytest.fixture(scope="session")
def small_t5(tmp_path_factory):
    from benchmarks.shapes import random_checkpoint

    sizes = {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 2, "num_decoder_layers": 2}
    return random_checkpoint("t5-tiny", tmp_path_factory.mktemp("t5"), **sizes)
