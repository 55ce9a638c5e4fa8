"""The `forecast` command from input to published tables, on the local engine."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from chronos_dist import InputError, forecast
from chronos_dist.storage.publishing import Output
from tests.support import CHRONOS_2, LEVELS, make_job, make_sales, read_output_table


def test_run_writes_the_forecasts_skipped_and_runs_tables(tmp_path, bolt):
    frame = make_sales(item_count=4)
    frame.loc[frame.item == "i3", "units"] = None
    job = make_job(tmp_path, frame)
    summary = forecast(job)

    rows = read_output_table(job)
    assert list(rows.columns) == ["item", "date", "step", "mean", *LEVELS, "model", "flags", "run_id", "job", "origin"]
    expected = bolt.predict(list(frame.units.to_numpy().reshape(4, -1)[:3]), 7)
    np.testing.assert_allclose(rows["mean"], expected.mean.ravel(), rtol=1e-5)
    assert (rows.date[0], rows.origin[0]) == (dt.date(2024, 4, 1), dt.date(2024, 3, 31))
    assert read_output_table(job, "skipped").item.tolist() == ["i3"]
    run = read_output_table(job, "runs").iloc[0]
    assert (run.run_id, run.status, run.series_forecast, run.series_skipped) == (summary.run_id, "published", 3, 1)
    for table_name in ("forecasts", "skipped", "runs"):
        assert DeltaTable(tmp_path / "out" / table_name).protocol().min_reader_version == 1
    assert not (tmp_path / "out" / "_staging").exists()


@pytest.mark.parametrize("freq", ["D", "h"])
@pytest.mark.parametrize("job_name", ["nightly", 'it\'s 100% /../ "a"'])
def test_rerun_replaces_only_the_partition_of_its_job_and_origin(tmp_path, job_name, freq):
    job = make_job(tmp_path, make_sales(freq=freq))
    other_job_run = forecast(job, name="other")
    other_origin_run = forecast(job, name=job_name, origin="2024-03-30")
    forecast(job, name=job_name)
    rerun = forecast(job, name=job_name)
    expected_row_counts = {run.run_id: 21 for run in (other_job_run, other_origin_run, rerun)}
    assert read_output_table(job).run_id.value_counts().to_dict() == expected_row_counts
    assert set(read_output_table(job).job) == {"other", job_name}
    assert len(read_output_table(job, "runs")) == 4


def test_rerun_without_skipped_series_clears_the_skipped_table(tmp_path):
    frame = make_sales()
    job = make_job(tmp_path, frame.assign(units=frame.units.where(frame.item != "i0")))
    forecast(job)
    assert read_output_table(job, "skipped").item.tolist() == ["i0"]
    forecast(make_job(tmp_path, frame))
    assert read_output_table(job, "skipped").empty


def test_changing_the_input_filter_of_a_job_requires_output_replace(tmp_path):
    job = make_job(tmp_path, make_sales())
    forecast(job)
    with pytest.raises(InputError, match=r"another name, or set output\.replace: true"):
        forecast(job, **{"input.where": "item = 'i0'"})
    assert len(read_output_table(job)) == 21
    forecast(job, **{"input.where": "item = 'i0'", "output.replace": True})
    assert len(read_output_table(job)) == 7


def test_new_quantiles_add_columns_and_different_keys_are_rejected(tmp_path):
    job = make_job(tmp_path, make_sales().assign(shop=1))
    forecast(job, origin="2024-03-30")
    forecast(job, quantiles=[0.5, 0.025])
    non_null_counts = read_output_table(job).groupby("origin")[["p2_5", "p50", "p90"]].count()
    assert non_null_counts.to_numpy().tolist() == [[0, 21, 21], [21, 21, 0]]
    with pytest.raises(InputError, match="shop int64"):
        forecast(job, name="by shop", **{"input.keys": ["item", "shop"]})


def test_key_with_a_reserved_column_name_requires_output_rename(tmp_path):
    job = make_job(tmp_path, make_sales().rename(columns={"item": "Model"}), keys=["Model"])
    with pytest.raises(InputError, match=r"output\.rename"):
        forecast(job)
    forecast(job, **{"output.rename": {"Model": "car"}})
    assert read_output_table(job).car[0] == "i0"


@pytest.mark.parametrize(
    "key",
    [
        pa.scalar(2**64 - 1, pa.uint64()),
        pa.scalar(-3, pa.int8()),
        pa.scalar(True),
        pa.scalar(1.5),
        pa.scalar(Decimal("1.50")),
        pa.scalar(dt.date(2020, 1, 2)),
        pa.scalar(b"\xff"),
    ],
    ids=lambda key: str(key.type),
)
def test_key_of_any_scalar_type_is_preserved(tmp_path, key):
    job = make_job(tmp_path, pa.table(make_sales(item_count=1)).set_column(0, "item", pa.repeat(key, 60)))
    forecast(job)
    assert read_output_table(job).item[0] == key.as_py()


def test_closed_days_are_zero_and_a_short_history_is_labeled_with_its_fallback_model(tmp_path):
    frame = make_sales()
    job = make_job(tmp_path, frame[(frame.item != "i0") | (frame.date > "2024-03-27")], open=["mon", "thu", "sat"])
    forecast(job)
    rows = read_output_table(job)
    assert set(rows.step[rows["mean"] > 0]) == {1, 4, 6}
    assert not rows.loc[rows["mean"] == 0, LEVELS].any(axis=None)
    assert rows.loc[0, ["model", "flags"]].tolist() == ["negative-binomial", "short_history"]


def test_series_that_overflows_is_skipped_and_the_others_are_published(tmp_path):
    frame = make_sales()
    job = make_job(tmp_path, frame.assign(units=frame.units.where(frame.item != "i0", frame.units * 1e307)))
    assert forecast(job).series_forecast == 2
    assert "too large" in read_output_table(job, "skipped").reason[0]


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("input.path", "nowhere", "there is no table at"),
        ("input.target", "unit", r"no column 'unit' \(input.target\). Did you mean 'units'"),
        ("model.name", "./nowhere", "is not a directory"),
        ("origin", "2030-01-01", "outside the data"),
    ],
)
def test_invalid_job_writes_no_output(tmp_path, setting, value, message):
    job = make_job(tmp_path, make_sales())
    with pytest.raises(InputError, match=message):
        forecast(job, **{setting: value})
    assert not Path(job["output"]["path"]).exists()


def test_next_run_completes_a_run_that_failed_after_its_primary_commit(tmp_path, monkeypatch):
    job = make_job(tmp_path, make_sales())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Output, "_commit_secondary", lambda *_: 1 / 0)
        forecast(job, origin="2024-03-30")
    forecast(job)
    assert set(read_output_table(job, "runs").run_id) == set(read_output_table(job).run_id)
    assert read_output_table(job, "runs").status.tolist() == ["published"] * 2


def test_log_transform_is_bounded_on_a_short_intermittent_history(tmp_path):
    frame = make_sales(item_count=40, periods=4, freq="MS", rate=0.5)
    frame["units"] *= 900
    job = make_job(tmp_path, frame)
    forecast(job, model={"name": CHRONOS_2, "transform": "log"}, quantiles=[0.99])
    assert (read_output_table(job).groupby("item").p99.max() <= 10 * (1 + frame.groupby("item").units.max())).all()
