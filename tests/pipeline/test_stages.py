"""The contract between the stages, which lets them run in separate processes."""

import pickle
import subprocess
import sys

import pandas as pd
import pytest

from chronos_dist import backtest, check, forecast
from chronos_dist.engines.pipeline import FusedWorker, Pipeline
from chronos_dist.inference import predictor as predictor_module
from chronos_dist.new_items import forecaster as forecaster_module
from tests.new_items.support import make_new_items_job, make_series, offset_date
from tests.support import make_job, make_launch_catalog, make_sales, read_output_table

TABLE_NAMES = ("forecasts", "totals", "lead_times", "analogs")


@pytest.fixture
def job(tmp_path):
    frame = pd.concat([make_launch_catalog(), make_series("recent", 3, 5.0)])
    items = [{"item": f"upcoming{index}", "dept": "toys", "launch": offset_date(1)} for index in range(5)]
    return make_new_items_job(tmp_path, items, frame) | {"totals": {"lead_time": 3, "service_level": 0.9}}


def read_tables(job):
    tables = {}
    for name in TABLE_NAMES:
        rows = read_output_table(job, name).drop(columns="run_id")
        tables[name] = rows.sort_values(list(rows.columns), ignore_index=True)
    return tables


def test_forecast_is_unchanged_if_values_are_pickled_between_the_steps(job, monkeypatch):
    forecast(job)
    expected = read_tables(job)
    copied_values = []

    def copy_value(value):
        copied_values.append(value)
        return pickle.loads(pickle.dumps(value))

    def create_worker(pipeline, model):
        separated = Pipeline(
            prepare=lambda task: map(copy_value, pipeline.prepare(task)),
            model_factory=pipeline.model_factory,
            run_model=lambda model, inputs: copy_value(pipeline.run_model(model, inputs)),
            finalize=copy_value(pipeline.finalize),
        )
        return FusedWorker(separated, model)

    monkeypatch.setattr("chronos_dist.engines.local.FusedWorker", create_worker)
    forecast(job)
    assert len(copied_values) == 3
    for name, rows in read_tables(job).items():
        pd.testing.assert_frame_equal(rows, expected[name], check_exact=True)


def test_stages_outside_the_model_do_not_import_torch():
    script = (
        "import sys, chronos_dist.pipeline.forecast, chronos_dist.backtesting.scoring; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_many_new_series_are_spread_over_more_shards_with_the_same_result(job, monkeypatch):
    assert forecast(job).shards == 1
    expected = read_tables(job)
    cells_per_series = 64 * (56 + job["horizon"])
    monkeypatch.setattr(forecaster_module, "MAX_SHARD_ANALOG_CELLS", 2 * cells_per_series)
    assert (check(job).shards, forecast(job).shards) == (3, 3)
    for name, rows in read_tables(job).items():
        pd.testing.assert_frame_equal(rows, expected[name], rtol=1e-4)


def test_shards_bound_the_raw_outputs_of_a_model_with_many_levels(tmp_path, small_t5):
    job = make_job(tmp_path, make_sales(item_count=400)) | {"horizon": 2048, "quantiles": [0.5]}
    assert check(job).shards == 1
    assert check(job, **{"model.name": str(small_t5)}).shards == 3  # 400 x 2,048 x 105 values, at most 2**25 each


def test_backtest_in_process_loads_each_model_once_for_all_windows(tmp_path, monkeypatch):
    loaded_names = []
    load_model = predictor_module.load_model

    def record_load(source, *arguments):
        loaded_names.append(source.name)
        return load_model(source, *arguments)

    monkeypatch.setattr(predictor_module, "load_model", record_load)
    job = make_job(tmp_path, make_sales(periods=100))
    job["model"] = {"name": "auto", "candidates": ["naive", "seasonal-naive"]}
    summary = backtest(job)
    assert len({row["origin"] for row in summary.scores}) == 3
    assert sorted(loaded_names) == ["naive", "seasonal-naive"]
