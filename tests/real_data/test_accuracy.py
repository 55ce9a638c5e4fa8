"""Forecast accuracy on public retail data."""

import numpy as np
import pandas as pd
import pytest
import torch
from chronos import BaseChronosPipeline

from chronos_dist import Forecaster, check, forecast
from chronos_dist.limits import DECILES
from tests.support import (
    BOLT,
    CHRONOS_2,
    LEVELS,
    ROOT,
    compute_wql,
    join_forecasts_with_actuals,
    load_public_job,
    read_output_table,
)

pytestmark = pytest.mark.long
M5_ARGUMENTS = {"keys": ["store_id", "item_id"], "time": "ds", "target": "y", "horizon": 28}
M5_ORIGIN = "2016-03-27"


def forecast_and_compute_wql(job):
    forecast(job)
    rows = join_forecasts_with_actuals(job)
    return compute_wql(rows[LEVELS], rows.y)


def predict_upstream_deciles(model_name, history):
    """Returns an array of shape [series, 28, 9]."""
    pipeline = BaseChronosPipeline.from_pretrained(model_name, dtype=torch.float32)
    deciles = []
    for batch in torch.tensor(history).float().split(32):
        batch_deciles, _ = pipeline.predict_quantiles(list(batch), 28)
        deciles.extend(series.reshape(28, 9) for series in batch_deciles)
    return np.stack(deciles)


@pytest.mark.parametrize("dataset", sorted(path.stem for path in (ROOT / "conf/public").glob("*.yaml")))
def test_every_public_job_runs_on_its_raw_file(dataset, tmp_path):
    job = load_public_job(dataset, tmp_path)
    if job.input.known:
        job = load_public_job(dataset, tmp_path, **{"model.name": CHRONOS_2})
    summary = forecast(job)
    rows = read_output_table(job.output.path)
    input_rows = pd.read_parquet(job.input.path, columns=[*job.input.keys, "ds"])
    is_history = pd.to_datetime(input_rows.pop("ds")).dt.floor("D") <= str(summary.origin)
    series_count = len(input_rows[is_history].drop_duplicates())
    assert summary.series_forecast + summary.series_skipped == series_count
    assert summary.series_skipped < 0.1 * series_count
    assert len(rows) == summary.series_forecast * job.horizon
    assert np.isfinite(rows[["mean", *LEVELS]]).all(axis=None)
    assert (np.diff(rows[LEVELS]) >= 0).all()


@pytest.mark.parametrize("model_name", [BOLT, CHRONOS_2])
def test_m5_forecast_is_unbiased_covers_the_tail_and_beats_upstream(model_name, m5):
    units = m5.y.to_numpy(dtype=float).reshape(3049, -1)
    history = units[:, -540:-28]
    actuals = units[:, -28:]
    model = Forecaster(model_name)
    result = model.predict_df(m5, **M5_ARGUMENTS, origin=M5_ORIGIN, quantiles=[*DECILES, 0.99])
    total_ratio = result["mean"].sum() / actuals.sum()
    coverage = (actuals.ravel() <= result.p99).mean()
    loss = compute_wql(result[LEVELS], actuals.ravel())
    upstream_loss = compute_wql(predict_upstream_deciles(model_name, history), actuals)
    print(f"{model_name} {model.precision}: sum {total_ratio:.3f}, P99 {coverage:.4f}")
    print(f"WQL {loss:.4f}, upstream {upstream_loss:.4f}")
    assert total_ratio == pytest.approx(1, abs=0.06)
    assert coverage >= 0.975
    assert loss <= 0.99 * upstream_loss


def test_m5_launch_means_sum_to_their_sales_after_one_week(m5, bolt):
    launch_dates = m5.ds.where(m5.y > 0).groupby(m5.item_id).transform("min")
    age = (m5.ds - launch_dates).dt.days.where(launch_dates.between("2011-06-01", "2016-03-01"))
    result = bolt.predict_df(m5[age < 7], **M5_ARGUMENTS, origin="per_series", start="first_sale")
    ratio = result["mean"].sum() / m5.y[age.between(7, 34)].sum()
    print(f"{len(result) // 28} launches: {ratio:.3f}")
    assert ratio == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("origin", [M5_ORIGIN, "latest"])
def test_m5_without_zero_rows_gives_the_same_forecasts(m5, bolt, origin):
    sparse = bolt.predict_df(m5[m5.y > 0], **M5_ARGUMENTS, origin=origin, gaps="zero")
    dense = bolt.predict_df(m5, **M5_ARGUMENTS, origin=origin, start="first_sale")
    pd.testing.assert_frame_equal(sparse, dense)


def test_partially_loaded_last_day_is_masked_on_m5(m5, bolt):
    def predict_total(frame):
        return bolt.predict_df(frame, **M5_ARGUMENTS, gaps="zero", start="first_sale")["mean"].sum()

    is_loaded = (m5.ds < m5.ds.max()) | (m5.item_id < "FOODS_1_100")
    complete_total = predict_total(m5[m5.y > 0])
    masked_total = predict_total(m5[(m5.y > 0) & is_loaded])
    zero_filled_total = predict_total(m5.assign(y=m5.y.where(is_loaded, 0)))
    print(f"masked {masked_total / complete_total:.3f}, read as zeros {zero_filled_total / complete_total:.3f}")
    assert abs(masked_total - complete_total) < 0.25 * abs(zero_filled_total - complete_total)


def test_covariates_reduce_the_loss_on_orange_juice(tmp_path):
    model = {"model.name": CHRONOS_2}
    univariate_job = load_public_job("dominicks_oj", tmp_path / "univariate", **model, **{"input.known": []})
    univariate_loss = forecast_and_compute_wql(univariate_job)
    covariate_loss = forecast_and_compute_wql(load_public_job("dominicks_oj", tmp_path / "covariates", **model))
    print(f"WQL {univariate_loss:.4f} without covariates, {covariate_loss:.4f} with them")
    assert covariate_loss <= 0.85 * univariate_loss


@pytest.mark.compat
def test_no_ets_fit_diverges_on_orange_juice(tmp_path):
    settings = {"model.name": "auto-ets", "input.known": [], "backtest.season": 1}
    loss = forecast_and_compute_wql(load_public_job("dominicks_oj", tmp_path, **settings))
    print(f"WQL {loss:.4f}")
    assert loss < 1.28  # The WQL of seasonal naive.


def test_opening_days_reduce_the_bolt_loss_on_rossmann(tmp_path):
    assert forecast_and_compute_wql(load_public_job("rossmann", tmp_path, **{"input.known": []})) < 0.16


def test_walmart_series_without_recent_rows_are_skipped_as_stale(tmp_path):
    skipped_counts = check(load_public_job("walmart_weekly", tmp_path)).skipped
    first_reason = next(iter(skipped_counts))
    assert "stale" in first_reason
    assert 150 < skipped_counts[first_reason] < 300


def test_online_retail_cancellations_are_netted_and_saturdays_are_zero(tmp_path):
    job = load_public_job("online_retail_transactions", tmp_path)
    forecast(job)
    rows = read_output_table(job.output.path)
    transactions = pd.read_parquet(job.input.path)
    assert str(rows.origin[0]) == "2011-12-08"
    assert set(rows["mean"][pd.to_datetime(rows.ds).dt.day_of_week == 5]) == {0}
    recent_sales = transactions.y[transactions.ds.between("2011-11-11", "2011-12-09")].sum()
    assert rows["mean"].sum() / recent_sales == pytest.approx(1, abs=0.3)
