"""The checks that a run must pass before it is published."""

import pandas as pd
import pytest
from deltalake import DeltaTable

from chronos_dist import InputError, forecast
from tests.support import make_job, make_sales, read_output_table

NAIVE_MODEL = {"model": {"name": "naive"}}


def drop_half_of_the_series(frame):
    return frame[frame.item < "i5"]


def add_empty_series(frame):
    return pd.concat([frame, frame.assign(item="new " + frame.item, units=float("nan"))])


def zero_last_day(frame):
    return frame.assign(units=frame.units.where(frame.date < "2024-03-31", 0.0))


def inflate_last_day(frame):
    return frame.assign(units=frame.units.where(frame.date < "2024-03-31", frame.units * 100))


@pytest.mark.parametrize(
    ("corrupt", "check_name"),
    [
        (drop_half_of_the_series, "fewer_series"),
        (add_empty_series, "more_skipped"),
        (zero_last_day, "total_factor"),
        (inflate_last_day, "total_factor"),
    ],
)
def test_rejected_run_does_not_replace_the_published_run(tmp_path, corrupt, check_name):
    published_run = forecast(make_job(tmp_path, make_sales(item_count=10)) | NAIVE_MODEL)
    job = make_job(tmp_path, corrupt(make_sales(item_count=10))) | NAIVE_MODEL
    with pytest.raises(InputError, match=rf"is implausible.*run again with checks\.{check_name}=null"):
        forecast(job)
    assert set(read_output_table(job).run_id) == {published_run.run_id}
    assert sorted(read_output_table(job, "runs").status) == ["published", "rejected"]
    assert forecast(job, checks={check_name: None}).shards_reused == 1


def test_zero_forecast_for_hours_without_sales_is_published(tmp_path):
    frame = make_sales(periods=400, freq="h", end="2024-03-31 21:00")
    job = make_job(tmp_path, frame.assign(units=frame.units.where(frame.date.dt.hour.between(8, 21), 0.0)))
    job |= {"horizon": 6, "model": {"name": "seasonal-naive"}}
    forecast(job)  # A job's first run is not checked.
    summary = forecast(job)
    assert set(read_output_table(job).run_id) == {summary.run_id}
    assert not read_output_table(job)["mean"].any()


def test_backfill_is_not_compared_with_a_later_origin(tmp_path):
    job = make_job(tmp_path, make_sales(item_count=10).query("item < 'i3' or date > '2024-03-20'")) | NAIVE_MODEL
    forecast(job)
    assert forecast(job, origin="2024-03-10").series == 3


def test_table_with_a_newer_format_version_is_rejected(tmp_path):
    job = make_job(tmp_path, make_sales()) | NAIVE_MODEL
    forecast(job)
    table = DeltaTable(tmp_path / "out/forecasts")
    assert table.metadata().configuration["chronos_dist.format"] == "1"
    table.alter.set_table_properties({"chronos_dist.format": "2"}, raise_if_not_exists=False)
    with pytest.raises(InputError, match=r"has format 2.*Upgrade chronos-dist"):
        forecast(job)
