import shutil
from datetime import date

import numpy as np
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from chronos_dist import forecast
from chronos_dist.commands.demo import generate_sales
from tests.support import (
    BOLT,
    CHRONOS_2,
    LEVELS,
    ROOT,
    assert_count_forecasts_match,
    load_public_job,
    read_output_table,
    require_shared_path,
)

pytestmark = pytest.mark.long


def forecast_m5_on_each_engine(directory, model_name, **settings):
    """Returns the forecasts of the local engine, and a list of those of Ray and, if Java is installed, Spark."""
    write_deltalake(directory / "sales", pq.read_table(require_shared_path("data/m5_store.parquet")))
    settings = {"input.path": directory / "sales", "model": {"name": model_name, "precision": "float32"}, **settings}
    job = load_public_job("m5_store", directory, **settings)
    engines = ["local", "ray"]
    if shutil.which("java"):
        engines.append("spark")
    forecasts = []
    for engine in engines:
        assert forecast(job, engine={"kind": engine}).engine == engine
        rows = read_output_table(job.output.path)
        assert len(rows) == 3049 * 28
        forecasts.append(rows)
    return forecasts[0], forecasts[1:]


@pytest.mark.parametrize(
    ("model_name", "settings"),
    [
        (BOLT, {}),
        # With the full context, Chronos-2 takes minutes in float32.
        (CHRONOS_2, {"model.context": 32, "input.known": ["snap"], "origin": "2016-03-27"}),
    ],
)
def test_m5_forecasts_match_on_all_engines(model_name, settings, tmp_path):
    local_rows, distributed_forecasts = forecast_m5_on_each_engine(tmp_path, model_name, **settings)
    for rows in distributed_forecasts:
        assert_count_forecasts_match(rows, local_rows)


def test_sampled_m5_forecasts_match_on_all_engines(tmp_path):
    """Float32 error can change a sampled token, and with it the rest of one of a series' 20 sample paths."""
    local_rows, distributed_forecasts = forecast_m5_on_each_engine(tmp_path, require_shared_path("models/t5-nano"))
    max_differences = 1 + local_rows.groupby("item_id").p90.transform("max")
    for rows in distributed_forecasts:
        assert np.isclose(rows["mean"], local_rows["mean"], rtol=1e-3, atol=1e-4).mean() > 0.995
        assert (rows[LEVELS] == local_rows[LEVELS]).mean(axis=None) > 0.999
        differences = (rows[["mean", *LEVELS]] - local_rows[["mean", *LEVELS]]).abs()
        assert differences.le(max_differences, axis="index").all(axis=None)


def test_gpu_job_runs_on_two_cpu_actors_that_each_load_the_model_once(tmp_path):
    write_deltalake(tmp_path / "sales", generate_sales(20, 1000, 90, date(2024, 3, 31)))
    summary = forecast(
        ROOT / "conf/nightly_t5_gpu.yaml",
        input={"path": tmp_path / "sales"},
        output={"path": tmp_path / "out"},
        model={"name": require_shared_path("models/t5-nano")},
        engine={"actors": 2, "gpus_per_actor": 0},
    )
    print(summary)
    assert summary.series_forecast > 19_500
    assert summary.shards >= 8
    assert summary.model_loads == 2
