"""Rolling backtests, and the ensemble weights and calibration that they fit."""

import datetime as dt
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from chronos_dist import InputError, backtest, forecast
from chronos_dist.storage.sources.snapshot import Reader
from tests.support import BOLT, LEVELS, compute_wql, make_job, make_sales, read_output_table, write_parquet

CALIBRATED_AUTO = {
    "name": "auto",
    "candidates": ["naive", "seasonal-naive", {"name": BOLT, "context": 32, "transform": "log"}],
    "calibrate": True,
}


def get_window_scores(summary, origin=None):
    """Returns the scores of the window at `origin`, by default the last window, indexed by model."""
    scores = pd.DataFrame(summary.scores)
    return scores[scores.origin == (origin or scores.origin.max())].set_index("model")


def make_seasonal_sales():
    """Returns 40 series of 120 days, each with a different weekly pattern and little noise."""
    frame = make_sales(40, 120)
    rng = np.random.default_rng(0)
    pattern = rng.uniform(20, 200, (40, 7))[:, np.arange(120) % 7].ravel()
    return frame.assign(units=pattern + rng.normal(0, 0.5, len(frame)))


def test_backtest_writes_scores_and_breakdowns_and_a_rerun_replaces_them(tmp_path):
    frame = make_sales(item_count=6)
    frame["dept"] = np.where(frame.item < "i2", "007", "7")
    frame.loc[frame.date < "2024-02-10", "dept"] = "previous name"
    job = make_job(tmp_path, frame, static=["dept"])
    backtest(job)
    summary = backtest(job)
    scores = read_output_table(job, "scores")
    breakdowns = read_output_table(job, "breakdowns")
    assert set(scores.run_id) == set(breakdowns.run_id) == {summary.run_id}
    assert sorted(map(str, set(scores.origin))) == ["2024-03-10", "2024-03-17", "2024-03-24"]
    assert scores.model.value_counts().to_dict() == {BOLT: 3, "seasonal-naive": 3, "seasonal-naive-point": 3}
    departments = breakdowns[breakdowns.dimension == "static:dept"]
    assert departments.groupby("segment").series.max().to_dict() == {"007": 2, "7": 4}
    assert set(breakdowns.groupby(["model", "origin", "dimension"]).points.sum()) == {42}
    last_window = get_window_scores(summary)
    expected_skill = 1 - last_window.wql[BOLT] / last_window.wql["seasonal-naive-point"]
    assert last_window.skill[BOLT] == pytest.approx(expected_skill)


def test_each_input_file_is_read_once(tmp_path, monkeypatch):
    frame = make_sales(periods=90)
    for month, rows in frame.groupby(frame.date.dt.month):
        write_parquet(rows, tmp_path / "sales" / f"{month}.parquet")
    read_counts = Counter()
    original_read = Reader.read

    def count_and_read(reader, file_slice, *arguments):
        read_counts[file_slice.file] += 1
        return original_read(reader, file_slice, *arguments)

    monkeypatch.setattr(Reader, "read", count_and_read)
    backtest(make_job(tmp_path, path=str(tmp_path / "sales")), model={"calibrate": True})
    assert list(read_counts.values()) == [1, 1, 1]


@pytest.mark.parametrize("origin", ["latest", "per_series"])
def test_sales_after_a_window_do_not_affect_its_scores(tmp_path, origin):
    frame = make_seasonal_sales()
    scores = {}
    for factor in (1, 50):
        units = frame.units.where(frame.date <= "2024-03-24", frame.units * factor)
        job = make_job(tmp_path / str(factor), frame.assign(units=units))
        summary = backtest(job, origin=origin, model=CALIBRATED_AUTO, backtest={"windows": 2})
        scores[factor] = get_window_scores(summary, dt.date(2024, 3, 17))
    assert "auto" in scores[1].index
    pd.testing.assert_frame_equal(scores[1], scores[50])


def test_window_is_scored_on_the_forecast_that_was_possible_at_its_origin(tmp_path):
    """The window's sales must not leak into a model, the MASE scale, the calibration or the ensemble weights."""
    frame = make_seasonal_sales()
    earlier_job = make_job(tmp_path / "earlier", frame[frame.date <= "2024-03-24"])
    backtest(earlier_job, model=CALIBRATED_AUTO, backtest={"windows": 1, "fit_windows": 2})
    forecast(earlier_job, model=CALIBRATED_AUTO)
    forecasts = read_output_table(earlier_job)

    later_frame = frame.assign(units=frame.units.where(frame.date <= "2024-03-24", frame.units[::-1].to_numpy()))
    summary = backtest(make_job(tmp_path / "later", later_frame), model=CALIBRATED_AUTO, backtest={"windows": 1})
    scores = get_window_scores(summary).loc["auto"]

    units = later_frame.sort_values(["item", "date"]).units.to_numpy().reshape(40, -1)
    actuals = units[:, -7:]
    scales = np.abs(units[:, 7:-7] - units[:, :-14]).mean(axis=1, keepdims=True)
    assert scores.wql == pytest.approx(compute_wql(forecasts[LEVELS], actuals.ravel()))
    assert scores.mase == pytest.approx((np.abs(forecasts.p50.to_numpy().reshape(40, 7) - actuals) / scales).mean())


def test_auto_selects_a_model_per_segment_and_does_not_load_zero_weight_candidates(tmp_path, small_t5):
    random_walks = make_sales(40, 120)
    random_walks["item"] = "walk " + random_walks.item
    random_walks["units"] = 5 + np.random.default_rng(1).normal(0, 0.05, (40, 120)).cumsum(axis=1).ravel()
    untrained_model = shutil.copytree(small_t5, tmp_path / "untrained")
    job = make_job(tmp_path, pd.concat([make_seasonal_sales(), random_walks]))
    job["model"] = {"name": "auto", "candidates": ["naive", "seasonal-naive", str(untrained_model)]}
    backtest(job, backtest={"models": ["auto", "naive", "seasonal-naive"], "windows": 1})
    rate_segments = read_output_table(job, "breakdowns").query("dimension == 'rate'")
    losses = rate_segments.pivot(index="segment", columns="model", values="wql")
    baseline_losses = losses[["naive", "seasonal-naive"]]
    assert (losses["auto"] <= 1.02 * baseline_losses.min(axis=1)).all()
    assert baseline_losses.idxmin(axis=1).nunique() == 2
    shutil.rmtree(untrained_model)
    assert forecast(job).series_forecast == 80


def test_calibration_narrows_intervals_that_are_too_wide(tmp_path):
    frame = make_sales(200, 120).assign(units=100 + np.random.default_rng(0).laplace(size=24_000) ** 3)
    models = ["naive", {"name": "naive", "calibrate": True}]
    scores = get_window_scores(backtest(make_job(tmp_path, frame), backtest={"models": models, "windows": 1}))
    assert scores.coverage["naive"] > 0.95
    assert scores.coverage["naive calibrated"] == pytest.approx(0.8, abs=0.05)


def test_forecast_applies_the_latest_fit_at_or_before_its_origin(tmp_path):
    job = make_job(tmp_path, make_sales(periods=90)) | {"model": {"name": "naive", "calibrate": True}}
    with pytest.raises(InputError, match="Run this first: chronos-dist backtest"):
        forecast(job)
    for origin in ("latest", "2024-03-10"):
        backtest(job, origin=origin)
    assert "applied fit 1" in str(forecast(job))
    assert "applied fit 2" in str(forecast(job, origin="2024-03-30", quantiles=[0.33, 0.999]))
    with pytest.raises(InputError, match=r"backtest JOB\.yaml origin=2024-03-09"):
        forecast(job, origin="2024-03-09")
    with pytest.raises(InputError, match="none for these model and input settings"):
        forecast(job, model={"name": "seasonal-naive"})


def test_input_with_too_few_periods_is_rejected(tmp_path):
    with pytest.raises(InputError, match="too few for 3 windows of 7"):
        backtest(make_job(tmp_path, make_sales(periods=21)))


def test_backtest_handles_a_shard_that_has_only_new_series(tmp_path):
    frame = make_sales(item_count=600).assign(dept="a")
    job = make_job(tmp_path, frame[(frame.item == "i0") | (frame.date > "2024-03-20")], static=["dept"])
    scores = pd.DataFrame(backtest(job, model=CALIBRATED_AUTO).scores)
    assert scores.series.unique().tolist() == [1, 600]
