"""Runs ensembles through rolling windows, and refits those that require a fit after each window."""

import logging
from collections.abc import Sequence
from functools import partial, reduce
from operator import add

import pyarrow as pa

from chronos_dist.backtesting.fitting import EnsembleFitter
from chronos_dist.backtesting.scoring import BacktestTask, WindowResult
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.engines.protocol import Engine
from chronos_dist.evaluation.metrics import merge_sums
from chronos_dist.inference.ensemble import Ensemble
from chronos_dist.inference.prediction import ForecastRequest
from chronos_dist.ingestion.file_staging import split_hash_space
from chronos_dist.limits import DECILES
from chronos_dist.new_items.collection import build_analog_rules, collect_new_series_analogs
from chronos_dist.new_items.forecaster import AnalogForecaster
from chronos_dist.pipeline.covariances import CovarianceEstimator
from chronos_dist.pipeline.stages import StageConfig, run_model
from chronos_dist.runs.examples import merge_examples
from chronos_dist.runs.inference_setup import InferenceSetup, configure_inference
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run
from chronos_dist.series.batch import Floats
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.totals.aggregator import TotalsAggregator, add_copula_levels, split_merge_tasks
from chronos_dist.totals.scores import score_group_sums

log = logging.getLogger(__name__)


def run_backtest_windows(
    run: Run,
    plan: RunPlan,
    windows: list[Window],
    fitters: list[EnsembleFitter],
    aggregator: TotalsAggregator | None = None,
) -> list[WindowResult]:
    """Returns one result per window. Only the last `backtest.windows` are scored; earlier ones serve the fit."""
    job = run.job
    ensembles = [fitter.ensemble for fitter in fitters]
    setup = configure_inference(run, plan, ensembles, plan.models.analog_ensemble, pass_count=len(windows))
    setup.record_in(run.metrics)

    scored_windows = windows[-job.backtest.windows :]
    request = plan.build_request(DECILES, job.backtest.season)
    covariances = {}
    if aggregator:
        covariances = _estimate_covariances(plan, setup, aggregator, request, ensembles, scored_windows)
        request = add_copula_levels(request)
    analog_forecasters = _build_analog_forecasters(run, plan, scored_windows, setup.engine)
    shard_count = max([plan.shard_count, *(forecaster.min_shard_count for forecaster in analog_forecasters.values())])
    run.metrics.shards = shard_count

    required_fitters = [fitter for fitter in fitters if fitter.settings.requires_fit]
    calibrated_names = {fitter.ensemble.name for fitter in fitters if fitter.settings.calibrate}
    # A fit needs all earlier windows, so it forces one pass per window. Otherwise one pass serves all windows.
    passes = [[window] for window in windows] if required_fitters else [windows]
    results = []
    for pass_windows in passes:
        origins = ", ".join(str(window.calendar.to_time(window.origin.period)) for window in pass_windows)
        log.info("backtesting %s series from %s", f"{plan.catalog.series_count:,}", origins)
        active_fitters = fitters if pass_windows[0] in scored_windows else required_fitters
        configs = [
            StageConfig(
                window,
                request,
                tuple(fitter.ensemble for fitter in active_fitters),
                analog_forecasters.get(window.origin.period),
                run_all_members=True,
                keep_calibration_knots=bool(calibrated_names),
            )
            for window in pass_windows
        ]
        task = BacktestTask(
            plan.source, plan.window, configs, calibrated_names, aggregator, covariances, job.model.seed
        )
        pipeline = Pipeline(task.prepare, setup.predictor_factory, run_model, task.finalize)
        output = setup.engine.run_pipeline(pipeline, split_hash_space(shard_count), "backtesting")
        run.metrics.add_worker_seconds(output.step_seconds)

        for window_index in range(len(configs)):
            shard_results = output.results[window_index :: len(configs)]
            results.append(_merge_shard_results(shard_results, aggregator, setup.engine))
        for fitter in required_fitters:
            fitter.add_window(results[-1].fit_statistics[fitter.ensemble.name])
    return results


def _estimate_covariances(
    plan: RunPlan,
    setup: InferenceSetup,
    aggregator: TotalsAggregator,
    request: ForecastRequest,
    ensembles: list[Ensemble],
    windows: list[Window],
) -> dict[tuple[str, int], Floats]:
    estimator = CovarianceEstimator(plan, setup, aggregator.hierarchy, request)
    covariances = {}
    for ensemble in ensembles:
        estimates = estimator.estimate_covariances(ensemble.members[0], windows)
        for window, estimate in zip(windows, estimates, strict=True):
            covariances[ensemble.name, window.origin.period] = estimate
    return covariances


def _build_analog_forecasters(
    run: Run, plan: RunPlan, windows: list[Window], engine: Engine
) -> dict[int, AnalogForecaster]:
    """Returns one forecaster per origin period, with the analogs that were known at that origin."""
    forecasters = {}
    if plan.models.analog_ensemble:
        rules = build_analog_rules(run.job, plan)
        for window in windows:
            library_file = collect_new_series_analogs(plan, window, rules, engine)
            forecasters[window.origin.period] = AnalogForecaster(library_file, plan.models.analog_ensemble)
    return forecasters


def _merge_shard_results(
    shard_results: Sequence[WindowResult], aggregator: TotalsAggregator | None, engine: Engine
) -> WindowResult:
    error_sums = [result.error_sums for result in shard_results]
    if aggregator:
        error_sums += _score_groups(shard_results, aggregator, engine)
    fit_statistics = {}
    for name in shard_results[0].fit_statistics:
        fit_statistics[name] = reduce(add, [result.fit_statistics[name] for result in shard_results])
    return WindowResult(
        error_sums=merge_sums(error_sums),
        fit_statistics=fit_statistics,
        worst_misses=merge_examples([result.worst_misses for result in shard_results]),
        counters=sum((result.counters for result in shard_results), SeriesCounters()),
        partial_sums={},
    )


def _score_groups(
    shard_results: Sequence[WindowResult], aggregator: TotalsAggregator, engine: Engine
) -> list[pa.Table]:
    tasks = []
    for ensemble_name in shard_results[0].partial_sums:
        files = []
        for result in shard_results:
            files += result.partial_sums[ensemble_name]
        tasks += [(ensemble_name, files, hash_range) for hash_range in split_merge_tasks(files)]
    if not tasks:
        return []
    return engine.map(partial(score_group_sums, aggregator), tasks, "summing groups")
