"""Scheduling on a Ray cluster with declared resources."""

import os
import time

import numpy as np
import pytest

from chronos_dist import InputError, backtest, forecast, score
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.engines.protocol import EngineSettings
from chronos_dist.engines.ray_data import RayEngine
from tests.support import make_job, make_sales, read_output_table

pytestmark = pytest.mark.usefixtures("two_node_cluster")


@pytest.mark.parametrize(("gpus_per_actor", "actor_count"), [("auto", 2), (0.5, 4)])
def test_actors_are_distributed_evenly_over_the_gpus(gpus_per_actor, actor_count, tmp_path):
    def describe_actor(resources, _):
        # This barrier keeps one actor from taking every task before the others have started.
        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 60
        while len(list(tmp_path.iterdir())) < actor_count and time.monotonic() < deadline:
            time.sleep(0.1)
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], resources.use_gpu

    pipeline = Pipeline(
        prepare=lambda task: [(task, None)],
        model_factory=lambda resources: resources,
        run_model=describe_actor,
        finalize=lambda _, description: description,
    )
    engine = RayEngine(EngineSettings(gpus_per_actor=gpus_per_actor), can_autoscale=True)
    actors = set(engine.run_pipeline(pipeline, range(8), "test").results)
    assert sorted(device for _, device, _ in actors) == sorted(["0", "1"] * (actor_count // 2))
    assert all(has_gpu for _, _, has_gpu in actors)


def test_auto_uses_the_connected_cluster_and_matches_the_local_engine(tmp_path):
    def read_total_p90():
        return read_output_table(job, "totals").query("level == 'all'").p90.item()

    job = make_job(tmp_path, make_sales(item_count=600)) | {"engine": {"gpus_per_actor": 0}, "totals": {"levels": [[]]}}
    assert forecast(job).engine == "ray"
    ray_rows = read_output_table(job)
    ray_total = read_total_p90()
    assert forecast(job, **{"engine.kind": "local"}).engine == "local"
    assert len(ray_rows) == 4200
    np.testing.assert_allclose(ray_rows["mean"], read_output_table(job)["mean"], rtol=1e-4)
    assert read_total_p90() == pytest.approx(ray_total, rel=1e-3)


@pytest.mark.compat
def test_ensemble_backtest_and_score_match_the_local_engine(tmp_path):
    job = make_job(tmp_path, make_sales(item_count=600)) | {
        "model": {"name": "auto", "candidates": ["naive", "croston"]}
    }
    losses = {}
    for engine in ("ray", "local"):
        summary = backtest(job, origin="2024-03-28", backtest={"windows": 1, "fit_windows": 1}, engine={"kind": engine})
        losses[engine] = {row["model"]: row["wql"] for row in summary.scores}
    assert "auto" in losses["local"]
    assert losses["ray"] == pytest.approx(losses["local"])
    forecast(job, origin="2024-03-28", engine={"kind": "local"})
    assert score(job).scores[0]["wql"] == pytest.approx(score(job, engine={"kind": "local"}).scores[0]["wql"])


def test_explicit_gpu_request_does_not_fall_back_to_the_cpu(tmp_path):
    import torch

    if torch.cuda.is_available():
        pytest.skip("requires a machine without a GPU")
    with pytest.raises(InputError, match="PyTorch sees none"):
        forecast(make_job(tmp_path, make_sales()), **{"engine.gpus_per_actor": 1})


def test_input_error_in_a_worker_reaches_the_caller_unwrapped(tmp_path):
    with pytest.raises(InputError, match=r"^column 'date' holds 'soon'"):
        forecast(make_job(tmp_path, make_sales().assign(date="soon")))
