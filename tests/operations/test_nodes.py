"""A multi-node Ray cluster that loses an actor or a node, or lacks the requested resources."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from chronos_dist import forecast, train
from chronos_dist.errors import RunError
from tests.operations.support import assert_output_consistent, find_orphan_files, wait_until
from tests.support import make_job, make_sales

pytestmark = pytest.mark.long
SERIES_COUNT = 20_000


@pytest.fixture
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    ray.init(cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def find_actor_process():
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "PoolWorker" in " ".join(process.cmdline()):
                return process
    raise AssertionError("no child process is a PoolWorker actor")


@pytest.mark.parametrize("killed_component", ["actor", "node"])
def test_run_recovers_from_a_killed_actor_or_node(killed_component, cluster, tmp_path):
    def count_forecast_files():
        return len(list(tmp_path.glob("out/forecasts/**/*.parquet")))

    nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
    cluster.wait_for_nodes()
    job = make_job(tmp_path, make_sales(item_count=SERIES_COUNT))
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(forecast, job)
        wait_until(lambda: future.done() or count_forecast_files() >= 3)
        if killed_component == "actor":
            find_actor_process().kill()
        else:
            cluster.remove_node(nodes[0], allow_graceful=False)
        assert count_forecast_files() < 16, "the run finished before the fault"
        assert future.result(timeout=300).series_forecast == SERIES_COUNT
    assert_output_consistent(job, SERIES_COUNT)
    assert not find_orphan_files(job)


@pytest.mark.parametrize(("cpu_count", "missing_resource"), [(0, "num_cpus"), (1, "num_gpus")])
def test_forecast_times_out_and_names_the_missing_resource(cluster, tmp_path, cpu_count, missing_resource):
    cluster.add_node(num_cpus=cpu_count)
    with pytest.raises(RunError, match=f"gave no worker with .*{missing_resource}.* in 1 seconds"):
        forecast(make_job(tmp_path, make_sales()), engine={"gpus_per_actor": 1, "wait_seconds": 1})


def test_training_times_out_when_its_workers_cannot_be_scheduled(cluster, tmp_path):
    cluster.add_node(num_cpus=1, num_gpus=1)
    with pytest.raises(RunError, match="gave no 2 workers with"):
        train(make_job(tmp_path, make_sales()), engine={"actors": 2, "gpus_per_actor": 1, "wait_seconds": 1})
