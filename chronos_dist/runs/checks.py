"""The checks before publishing, which prevent an implausible forecast from replacing a good one."""

from typing import Any

import numpy as np

from chronos_dist.config.job import CheckSettings
from chronos_dist.errors import RejectedError
from chronos_dist.inference.prediction import Prediction
from chronos_dist.runs.identity import list_published_runs
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run
from chronos_dist.series.batch import Floats
from chronos_dist.series.filling import compute_observed_mean
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.preprocessing.counters import SeriesCounters

MIN_RECENT_COUNT = 4  # periods, or weeks if the horizon is shorter than a week
VOLUME_OFFSET = 10  # units added to both volumes, so that the ordinary variation of a tiny catalog passes


def compute_volumes(assembled: AssembledShard, prediction: Prediction, periods_per_week: int) -> Floats:
    """Returns [2, target]: the demand in the horizon's open periods as forecast, and at the recent sales rate."""
    horizon = prediction.mean.shape[2]
    history = assembled.batch.history
    lags = np.arange(1, max(horizon, MIN_RECENT_COUNT) + 1)
    if horizon < periods_per_week:  # a night or a Sunday is compared with the same time in earlier weeks
        lags = (periods_per_week * np.arange(1, MIN_RECENT_COUNT + 1)[:, None] - np.arange(horizon)).ravel()
    lags = lags[lags <= history.shape[2]]
    recent_rate = compute_observed_mean(np.maximum(history[..., -lags], 0))
    open_step_counts = (~assembled.is_closed).sum(axis=1)
    volumes = [prediction.mean.sum(axis=2), recent_rate * open_step_counts[:, None]]
    is_counted = prediction.is_finite[:, None] & ~prediction.flags.is_signed & np.isfinite(recent_rate)
    return np.asarray(np.where(is_counted, volumes, 0).sum(axis=1))


def require_plausible_forecast(run: Run, plan: RunPlan, counters: SeriesCounters, volumes: Floats) -> None:
    job = run.job
    published_runs = list_published_runs(run.output, job.name, "forecast")
    if not published_runs or (job.output and job.output.replace):
        return

    failures = _check_volumes(job.checks, job.input.target, volumes)
    # A backfill is not compared with later runs, whose catalog may have grown.
    earlier_runs = [row for row in published_runs if row["origin"] <= plan.origin]
    if earlier_runs:
        earlier_runs.sort(key=lambda row: row["origin"])
        failures |= _check_series_counts(job.checks, counters, earlier_runs[-1])
    if failures:
        overrides = " ".join(f"checks.{name}=null" for name in failures)
        raise RejectedError(
            f"the forecast is implausible, and was not published: {'; '.join(failures.values())}. Check the input. "
            f"If it is right, run again with {overrides}."
        )


def _check_volumes(checks: CheckSettings, targets: tuple[str, ...], volumes: Floats) -> dict[str, str]:
    failures = {}
    if checks.total_factor is not None:
        for target, (expected, recent) in zip(targets, volumes.T, strict=True):
            ratio = (expected + VOLUME_OFFSET) / (recent + VOLUME_OFFSET)
            if not 1 / checks.total_factor <= ratio <= checks.total_factor:
                failures["total_factor"] = f"{target} sum to {expected:,.0f}, and to {recent:,.0f} at their recent rate"
    return failures


def _check_series_counts(checks: CheckSettings, counters: SeriesCounters, last_run: dict[str, Any]) -> dict[str, str]:
    failures = {}
    skipped_share = 1 - counters.forecast_count / counters.series_count
    last_skipped_share = last_run["series_skipped"] / last_run["series"]
    if checks.more_skipped is not None and skipped_share > last_skipped_share + checks.more_skipped:
        failures["more_skipped"] = (
            f"{skipped_share:.0%} of the series are skipped, and {last_skipped_share:.0%} were at {last_run['origin']}"
        )
    last_count = last_run["series_forecast"]
    if checks.fewer_series is not None and counters.forecast_count < (1 - checks.fewer_series) * last_count:
        failures["fewer_series"] = (
            f"{counters.forecast_count:,} series are forecast, and {last_count:,} were at {last_run['origin']}"
        )
    return failures
