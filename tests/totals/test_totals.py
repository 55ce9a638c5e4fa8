"""Totals over periods and groups of series, and lead-time quantities."""

import numpy as np
import pandas as pd
import pytest

from chronos_dist import InputError, backtest, forecast
from chronos_dist.ingestion import catalog
from chronos_dist.reporting.page import write_report
from chronos_dist.totals import aggregator
from tests.support import LEVELS, make_job, make_sales, read_output_table

TOTALS_SETTINGS = {"windows": [1, 7], "levels": [[], ["dept"]]}
LEAD_TIME_SETTINGS = {"lead_time": "lead", "service_level": "service"}


def make_shop_sales(item_count=520, periods=80):
    """Returns sales in three departments, with a lead time (null for i0) and a service level per item."""
    frame = make_sales(item_count, periods)
    item_index = frame.item.str[1:].astype(int)
    return frame.assign(
        dept=item_index % 3,
        lead=(item_index % 8).where(item_index > 0),
        service=np.where(item_index % 2, 0.9, 0.5),
    )


def read_totals(job):
    """Returns the `totals` table without `run_id`, sorted by the columns before `mean`."""
    rows = read_output_table(job, "totals").drop(columns="run_id")
    columns = list(rows.columns)
    return rows.sort_values(columns[: columns.index("mean")], ignore_index=True)


def test_total_means_are_sums_of_the_forecast_means_and_forecasts_are_unchanged(tmp_path):
    job = make_job(tmp_path, make_shop_sales())
    forecast(job)
    forecasts = read_output_table(job).drop(columns="run_id")
    forecast(job, totals=TOTALS_SETTINGS | LEAD_TIME_SETTINGS)
    pd.testing.assert_frame_equal(read_output_table(job).drop(columns="run_id"), forecasts)

    totals = read_totals(job)
    assert list(totals.columns) == ["item", "dept", "level", "periods", "mean", *LEVELS, "job", "origin"]
    assert totals.groupby("level")[["item", "dept"]].count().to_numpy().tolist() == [[0, 0], [0, 6], [1040, 1040]]
    for periods, window_totals in totals.groupby("periods"):
        expected = forecasts["mean"][forecasts.step <= periods].sum()
        np.testing.assert_allclose(window_totals.groupby("level")["mean"].sum(), expected, rtol=1e-12)
    assert (np.diff(totals[LEVELS]) >= 0).all()
    assert (totals[LEVELS] % 1 == 0).all(axis=None)
    first_day_totals = totals.query("level == 'series' and periods == 1")[LEVELS].to_numpy()
    assert np.abs(first_day_totals - forecasts[forecasts.step == 1][LEVELS].to_numpy()).mean() < 0.25

    lead_times = read_output_table(job, "lead_times")
    with_totals = lead_times.merge(totals.query("level == 'series'"), on=["item", "periods"])
    assert (len(lead_times), len(with_totals)) == (519, 130)
    assert (with_totals.quantity == with_totals.p90).all()
    assert lead_times.query("periods == 0").quantity.tolist() == [0] * 64


def test_totals_do_not_depend_on_sharding_or_on_a_failed_attempt(tmp_path, monkeypatch):
    job = make_job(tmp_path, make_shop_sales()) | {"model": {"name": "seasonal-naive"}, "totals": TOTALS_SETTINGS}
    forecast(job)
    expected = read_totals(job)
    monkeypatch.setattr(catalog, "MIN_SHARD_SERIES", 100)
    monkeypatch.setattr(aggregator, "MAX_MERGE_CELLS", 3000)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(aggregator.TotalsAggregator, "merge_group_sums", lambda *_: 1 / 0)
        forecast(job)
    assert forecast(job).shards_reused == 5
    pd.testing.assert_frame_equal(read_totals(job), expected)


@pytest.mark.parametrize("common_factor_weight", [0, 1])
def test_group_intervals_are_calibrated_for_independent_and_correlated_series(tmp_path, common_factor_weight):
    frame = make_shop_sales(600, 100)
    frame["dept"] = np.arange(len(frame)) // 1000
    rng = np.random.default_rng(1)
    series_noise = rng.normal(size=(600, 100))
    department_noise = rng.normal(size=(60, 100)).repeat(10, axis=0)
    increments = series_noise + common_factor_weight * department_noise
    job = make_job(tmp_path, frame.assign(units=1000 + increments.cumsum(axis=1).ravel()))
    backtest(job, model={"name": "naive"}, backtest={"models": "naive"}, totals={"levels": "dept"})
    coverage = read_output_table(job, "breakdowns").groupby("dimension").coverage.mean()
    assert coverage["totals:series"] == pytest.approx(0.8, abs=0.07)
    assert coverage["totals:dept"] == pytest.approx(0.8, abs=0.1)
    assert "<h2>Totals</h2>" in write_report(job["output"]["path"]).read().decode()


def test_backtest_scores_the_totals_that_a_forecast_writes(tmp_path):
    frame = make_shop_sales(60)
    forecast_job = make_job(tmp_path / "forecast", frame[frame.date <= "2024-03-24"]) | {"totals": TOTALS_SETTINGS}
    forecast(forecast_job)
    backtest_job = make_job(tmp_path / "backtest", frame) | {"totals": TOTALS_SETTINGS}
    backtest(backtest_job, backtest={"windows": 1})
    totals = read_totals(forecast_job).query("level == 'dept' and periods == 7")
    errors = frame[frame.date > "2024-03-24"].groupby("dept").units.sum().to_numpy() - totals.p50
    breakdowns = read_output_table(backtest_job, "breakdowns")
    scores = breakdowns.query("dimension == 'totals:dept' and segment == '7' and model != 'seasonal-naive'")
    assert scores.mae.item() == pytest.approx(errors.abs().mean())


def test_levels_can_change_between_runs_and_targets_are_summed_separately(tmp_path):
    frame = make_shop_sales(6, 10)
    frame = frame.assign(level="a", revenue=frame.units * 2.5 - 20)
    job = make_job(tmp_path, frame, target=["units", "revenue"])
    job |= {"model": {"name": "naive"}, "checks": {"total_factor": None}}
    forecast(job, totals={}, origin="2024-03-30")
    with pytest.raises(InputError, match=r"'level' is taken.*output\.rename"):
        forecast(job, totals={"levels": "level"})
    forecast(job, totals={"levels": "level"}, output={"rename": {"level": "tier"}})
    totals = read_output_table(job, "totals").query("level == 'tier'").set_index("target")
    assert totals.tier.tolist() == ["a", "a"]
    assert totals.p10["revenue"] < 0 <= totals.p10["units"]


def test_totals_handle_shards_and_windows_without_forecasts(tmp_path):
    frame = make_shop_sales().assign(opened=pd.Timestamp("2020-01-01"), service="0,9")
    frame["units"] = frame.units.where((frame.item == "i7") & (frame.date > "2024-03-10"))
    job = make_job(tmp_path, frame) | {
        "model": {"name": "naive"},
        "totals": {"levels": ["opened"], **LEAD_TIME_SETTINGS},
    }
    forecast(job)
    assert read_totals(job).level.tolist() == ["series", "opened"]
    assert read_output_table(job, "lead_times").service_level.item() == 0.9
    backtest(job, backtest={"windows": 2})
    assert "totals:opened" in set(read_output_table(job, "breakdowns").dimension)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"windows": [8]}, "longer than the horizon"),
        ({"levels": ["dep"]}, "no column 'dep' .*Did you mean 'dept'"),
        ({"levels": ["date"]}, "can't group series"),
        ({"lead_time": "lead"}, "set both"),
        (LEAD_TIME_SETTINGS | {"lead_time": "service"}, "'service' holds 0.[59] for item=.*an integer from 0"),
        (LEAD_TIME_SETTINGS | {"service_level": "lead"}, "'lead' holds [12] for item=.*fractions above 0"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        forecast(make_job(tmp_path, make_shop_sales(3)), totals=settings, model={"name": "naive"})


def test_constant_lead_time_and_service_level_apply_to_all_series(tmp_path):
    job = make_job(tmp_path, make_sales()) | {"totals": {"windows": [5], "lead_time": 5, "service_level": 0.9}}
    forecast(job)
    quantities = read_output_table(job, "lead_times").quantity.tolist()
    assert len(quantities) == 3
    assert quantities == read_output_table(job, "totals").p90.tolist()
    with pytest.raises(InputError, match="gives 95 for all series, but takes fractions"):
        forecast(job, totals={"service_level": 95})
