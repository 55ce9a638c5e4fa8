"""The `check` command: its report, the origin of a scheduled run, and waiting for input."""

import datetime as dt
import threading

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

from chronos_dist import InputError, backtest, check, forecast
from chronos_dist.commands import check as check_module
from tests.new_items.support import make_new_items_job, make_series, offset_date
from tests.support import BOLT, CHRONOS_2, make_job, make_launch_catalog, make_sales


def test_report_describes_the_input_and_writes_no_output(tmp_path):
    frame = make_sales(item_count=40)
    frame["store"] = np.where(frame.item < "i2", "north", "south")
    frame["item"] = frame.item.replace({"i4": " I5"})
    frame.loc[frame.index[-3], "units"] = 90_000
    frame = frame[(frame.store == "south") | (frame.date < "2024-03-22")]
    frame = frame[(frame.item != "i7") | (frame.date > "2024-03-28")]
    report = check(make_job(tmp_path, frame, keys=["store", "item"], gaps="missing"))
    assert (report.freq, str(report.origin), report.series, report.problem) == ("D", "2024-03-31", 40, None)
    assert (report.kinds["short"], report.kinds["outlier"], sum(report.skipped.values())) == (1, 1, 12)
    assert report.silent[0] == "store='north' (12 series) has sold nothing since 2024-03-21"
    assert report.look_alikes == ["item: ' I5' and 'i5'"]
    assert not (tmp_path / "out").exists()


def test_report_shows_the_plan_that_the_forecast_runs(tmp_path):
    job = make_job(tmp_path, make_sales(item_count=600)) | {"totals": {"lead_time": 3, "service_level": 0.9}}
    job["model"]["context"] = 5000
    report = check(job)
    summary = forecast(job)
    text = str(report)
    assert f"model       {BOLT} context 2048, revision {summary.model_revision}" in text
    assert "window      context 2,048, horizon 7" in text
    assert (report.shards, summary.shards) == (2, 2)
    assert report.tables == ("forecasts", "skipped", "totals", "lead_times", "top_sellers")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {*report.tables, "runs"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input.past": "visits"}, "can't use covariates, and the job gives visits"),
        ({"input.holidays": "DE"}, "can't use covariates, and the job gives holidays"),
        ({"model.name": "seasonal-nave"}, "Did you mean 'seasonal-naive'"),
        ({"model.name": "registry:absent"}, "no promoted version of 'absent'"),
        ({"model.name": "auto"}, "needs a fit"),
        ({"new_items.model": BOLT}, "is not a LaT-PFN"),
        ({"totals": {"lead_time": 8, "service_level": 0.9}}, "a number of periods, an integer from 0 to the horizon"),
        ({"totals.levels": ["date"]}, "can't group series"),
        ({"input.where": "units > 0"}, "last ran with input.where"),
        ({"name": "other", "output.rename": {"item": "sku"}}, "sku"),
    ],
)
def test_problem_is_the_error_that_stops_the_forecast(settings, message, tmp_path):
    job = make_job(tmp_path, make_sales().assign(visits=1.5))
    forecast(job, **{"model.name": "naive"})
    problem = check(job, **settings).problem
    with pytest.raises(InputError, match=message) as raised:
        forecast(job, **settings)
    assert problem == str(raised.value)


def test_input_is_audited_over_the_longest_context_of_the_candidates(tmp_path):
    frame = make_sales(periods=1000)
    is_early_gap = (frame.date < "2022-10-01") & (frame.date.dt.day % 2 == 0)
    job = make_job(tmp_path, frame[~is_early_gap])
    assert check(job).problem is None

    candidates = ["naive", {"name": "seasonal-naive", "context": 1000}]
    job |= {"model": {"name": "auto", "candidates": candidates}, "backtest": {"windows": 1, "fit_windows": 1}}
    backtest(job, **{"input.gaps": "missing"})
    report = check(job)
    with pytest.raises(InputError, match="have no row") as raised:
        forecast(job)
    assert (report.models.context, report.problem) == (1000, str(raised.value))


def test_grid_limit_applies_to_the_longest_context_of_the_candidates(tmp_path):
    covariates = {f"covariate{index}": 1.5 for index in range(40)}
    job = make_job(tmp_path, make_sales().assign(**covariates), past=list(covariates))
    job["model"] = {"name": "auto", "candidates": ["naive", {"name": CHRONOS_2, "context": 8192}]}
    for command in (check, forecast):
        with pytest.raises(InputError, match="41 targets and covariates x 8,199 periods"):
            command(job)


def test_data_only_accepts_a_model_that_is_not_trained_yet(tmp_path):
    job = make_job(tmp_path, make_sales()) | {"model": {"name": "registry:shop"}}
    report = check_module.check_job(job, {}, data_only=True)
    assert (report.problem, report.series) == (None, 3)
    report = check_module.check_job(job, {"output.rename": {"item": "mean"}}, data_only=True)
    assert "'mean' is taken" in report.problem


def test_report_counts_new_items(tmp_path):
    frame = pd.concat([make_launch_catalog(), make_series("recent", 3, 5.0), make_series("upcoming", 300, 0.0)])
    items = [{"item": name, "launch": offset_date(1)} for name in ("toy", "upcoming")]
    job = make_new_items_job(tmp_path, items, frame)
    report = check(job)
    summary = forecast(job)
    assert (report.series, report.skipped, report.kinds["new"]) == (summary.series, summary.skipped, 3)


@pytest.mark.parametrize(
    ("freq", "timezone", "as_of", "expected_origin"),
    [
        ("D", None, "2024-03-20T00:00:00+00:00", "2024-03-19"),
        ("D", "Europe/Berlin", "2024-03-19T23:30:00+00:00", "2024-03-19"),
        ("D", "America/Los_Angeles", "2024-03-20T06:00:00+00:00", "2024-03-18"),
        ("B", None, "2024-03-23T02:00:00+00:00", "2024-03-22"),
        ("B", None, "2024-03-25T02:00:00+00:00", "2024-03-22"),
        ("W-SUN", None, "2024-03-24T23:00:00+00:00", "2024-03-17"),
        ("W-SUN", None, "2024-03-25T01:00:00+00:00", "2024-03-24"),
        ("MS", "Asia/Tokyo", "2024-02-29T16:00:00+00:00", "2024-02-01"),
        ("h", "Europe/Berlin", "2024-03-30T11:20:00+00:00", "2024-03-30 10:00:00+00:00"),
    ],
)
def test_as_of_selects_the_last_complete_period_in_the_input_timezone(tmp_path, freq, timezone, as_of, expected_origin):
    report = check(make_job(tmp_path, make_sales(freq=freq), timezone=timezone), as_of=as_of)
    assert str(report.origin) == expected_origin


def test_as_of_skips_a_weekday_that_never_has_sales(tmp_path):
    job = make_job(tmp_path, make_sales().query("date.dt.day_of_week < 6"), gaps="zero")
    assert check(job, as_of="2024-04-01T02:00:00Z").origin == dt.date(2024, 3, 30)


def test_as_of_and_origin_are_mutually_exclusive(tmp_path):
    with pytest.raises(InputError, match="as_of: it cannot be combined with origin"):
        check(make_job(tmp_path, make_sales()), as_of="2024-04-01T02:00:00Z", origin="2024-03-01")


def test_wait_ends_when_the_origin_is_fully_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(check_module, "POLL_SECONDS", 0.05)
    frame = make_sales(item_count=10)
    last_day = frame[frame.date == "2024-03-31"]
    table_path = tmp_path / "sales"
    job = make_job(tmp_path, path=str(table_path)) | {"as_of": "2024-04-01T02:00Z"}

    def append_rows(rows):
        write_deltalake(table_path, rows.reset_index(drop=True), mode="append")

    for rows, message in ((frame.drop(last_day.index), "outside the data"), (last_day[:2], "half loaded")):
        append_rows(rows)
        with pytest.raises(InputError, match=f"after 0 seconds, .*{message}"):
            check_module.check_job(job, {}, wait_seconds=0)
    threading.Timer(0.5, append_rows, [last_day[2:]]).start()
    assert check_module.check_job(job, {}, wait_seconds=60).rows == 600
