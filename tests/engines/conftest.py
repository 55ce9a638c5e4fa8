import pytest


@pytest.fixture(scope="module")
def two_node_cluster():
    """Connects to a cluster with a head node without CPUs and a worker node that declares two CPUs and two GPUs."""
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    cluster.add_node(num_cpus=2, num_gpus=2)
    ray.init(cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()
