"""Forecasts from analogs. In the launch catalog, toys start at 30 units a day and decay, and tools sell 3."""

import numpy as np
import pandas as pd
import pytest

from chronos_dist import forecast
from tests.new_items.support import make_new_items_job, make_series, offset_date, read_means
from tests.support import BOLT, LEVELS, make_job, make_launch_catalog, make_sales, read_output_table, run_cli


def test_item_without_history_follows_the_launches_of_its_department(tmp_path):
    items = [
        {"item": "toy", "dept": "toys", "launch": offset_date(4)},
        {"item": "tool", "dept": "tools", "launch": offset_date(1)},
        {"item": "after horizon", "dept": "toys", "launch": offset_date(15)},
        {"item": "never sold", "dept": "toys", "launch": offset_date(-200)},
    ]
    job = make_new_items_job(tmp_path, items)
    summary = forecast(job)

    means = read_means(job)
    assert means.loc["toy", 4:10].mean() == pytest.approx(30 * np.exp(-np.arange(14) / 60).mean(), rel=0.08)
    assert means.loc["tool"].mean() == pytest.approx(3, rel=0.1)
    assert not {"after horizon", "never sold"} & set(means.index)
    assert summary.series == summary.series_forecast == len(means)

    rows = read_output_table(job).query("item == 'toy'")
    assert (rows.query("step < 4")[["mean", *LEVELS]] == 0).all(axis=None)
    assert set(rows.model) == {"analogs"}
    assert set(rows["flags"]) == {"short_history,new_item"}
    assert (rows[LEVELS] % 1 == 0).all(axis=None)
    assert (np.diff(rows[LEVELS]) >= 0).all()

    analogs = read_output_table(job, "analogs").query("item == 'toy'").sort_values("analog_rank")
    assert list(analogs.like_item) == [f"toys{index}" for index in range(19, -1, -1)]
    assert set(analogs.analog_source) == {"launches"}
    assert set(analogs.analog_weight) == {1}
    assert set(analogs.analog_match) == {"dept"}
    assert "toy" in run_cli("sql", job["output"]["path"], "select item from latest_analogs").stdout


def test_analog_weight_decreases_with_age_and_older_series_are_unchanged(tmp_path):
    recent_series = [make_series(f"aged{age}", age, 10.0) for age in (1, 14, 55, 56)]
    frame = pd.concat([make_launch_catalog(), *recent_series])
    job = make_new_items_job(tmp_path, frame=frame, new_items={"method": "analogs"})
    forecast(job)
    weights = read_output_table(job, "analogs").groupby("item").analog_weight.first()
    assert weights.to_dict() == pytest.approx({"aged1": 55 / 56, "aged14": 0.75, "aged55": 1 / 56})
    blended = read_output_table(job).drop(columns="run_id")
    assert blended.groupby("item").model.first()[["aged14", "aged55", "aged56"]].tolist() == [
        "analogs + negative-binomial",
        "analogs + seasonal-naive",
        "seasonal-naive",
    ]
    assert 8 < read_means(job).loc["aged14"].mean() < 9.8  # Its level of 10, with the decay of the toys.

    forecast(job | {"new_items": None})
    is_established = ~blended.item.isin(weights.index)
    pd.testing.assert_frame_equal(
        blended[is_established], read_output_table(job).drop(columns="run_id")[is_established]
    )


def test_short_continuous_series_gets_a_gamma_distribution(tmp_path):
    """Chronos-2's means for the shortest series would sum to many times the sales of any launch."""
    weekly_sales = make_sales(1, 30, freq="W").assign(units=[100.5] * 28 + [2.5, 900.5])
    frame = pd.concat([weekly_sales.tail(length).assign(item=f"weeks{length}") for length in (2, 7, 8, 30)])
    job = make_job(tmp_path, frame)
    forecast(job)
    rows = read_output_table(job).groupby("item").first()
    assert rows.model.to_dict() == {"weeks2": "gamma", "weeks7": "gamma", "weeks8": BOLT, "weeks30": BOLT}
    assert rows.loc["weeks2", "mean"] == 451.5
    assert 0 < rows.loc["weeks2", "p10"] < 50
    assert 1000 < rows.loc["weeks2", "p90"] < 1250


@pytest.mark.parametrize("day_offset", range(7))
def test_horizon_of_one_day_works_for_a_launch_on_any_weekday(day_offset, tmp_path):
    same_weekday_launches = [make_series(f"weekly{index}", 70 + 7 * index, 5.0) for index in range(9)]
    frame = pd.concat([make_series("old", 300, 5.0), *same_weekday_launches])
    job = make_new_items_job(tmp_path, [{"item": "new", "launch": offset_date(1 - day_offset)}], frame)
    forecast(job, horizon=1, origin=offset_date(-day_offset).date())
    assert read_means(job).loc["new", 1] == 5


def test_without_analogs_an_unsold_item_is_skipped_and_a_recent_item_is_not_blended(tmp_path):
    frame = pd.concat([make_series("old", 100, 5.0), make_series("recent", 3, 5.0)])
    job = make_new_items_job(tmp_path, [{"item": "new", "launch": offset_date(1)}], frame)
    summary = forecast(job)
    assert (summary.series, summary.skipped) == (3, {"new, and without analogs": 1})
    assert set(read_output_table(job).query("item == 'recent'").model) == {"negative-binomial"}


def test_sales_after_the_origin_do_not_affect_analog_forecasts(tmp_path):
    frame = make_launch_catalog()
    origin = offset_date(-100)
    inputs = {
        "inflated": frame.assign(units=frame.units.where(frame.date <= origin, frame.units * 10)),
        "truncated": frame[frame.date <= origin],
    }
    items = [{"item": "toy", "dept": "toys", "launch": offset_date(-99)}]
    forecasts = {}
    for name, rows in inputs.items():
        job = make_new_items_job(tmp_path / name, items, rows)
        forecast(job, origin=origin.date())
        forecasts[name] = read_output_table(job).drop(columns="run_id")
    assert forecasts["inflated"]["flags"].str.contains("new_item").sum() > 3 * 14
    pd.testing.assert_frame_equal(forecasts["inflated"], forecasts["truncated"])


def test_each_target_is_forecast_from_the_same_target_of_the_analogs(tmp_path):
    frame = make_launch_catalog()
    frame["revenue"] = 2.5 * frame.units
    items = [{"item": "toy", "dept": "toys", "launch": offset_date(1)}]
    job = make_new_items_job(tmp_path, items, frame, target=["units", "revenue"])
    forecast(job)
    rows = read_output_table(job).query("item == 'toy'").set_index("target")
    np.testing.assert_allclose(rows["mean"]["revenue"], 2.5 * rows["mean"]["units"])
    assert (rows.p50["revenue"] % 1).any()
