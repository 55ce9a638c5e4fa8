"""The pipeline of a backtest: it runs the forecast stages from earlier origins, and reduces each shard to sums."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.backtesting.breakdowns import sum_errors
from chronos_dist.backtesting.fitting import FitStatistics
from chronos_dist.distribution.blending import compute_blend_losses
from chronos_dist.distribution.calibration import KNOTS, ResidualHistogram
from chronos_dist.distribution.copula import Copula
from chronos_dist.evaluation.ground_truth import Actuals, GroundTruth
from chronos_dist.evaluation.metrics import Errors
from chronos_dist.inference.model_inputs import InputsByMember
from chronos_dist.inference.prediction import ignore_float_errors
from chronos_dist.ingestion.file_staging import StagedFiles
from chronos_dist.limits import DECILES
from chronos_dist.pipeline.stages import (
    PreparedShard,
    ShardForecast,
    ShardOutputs,
    StageConfig,
    postprocess_forecast,
    prepare_batch,
    read_shard,
)
from chronos_dist.runs.examples import select_examples
from chronos_dist.series.batch import Floats
from chronos_dist.series.preprocessing.counters import SeriesCounters
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.staging import HashRange
from chronos_dist.totals.aggregator import PartialSumsFile, TotalsAggregator
from chronos_dist.totals.scores import score_demand_sums

REFERENCE = "seasonal-naive-point"  # the model that `skill` is measured against


@dataclass(frozen=True)
class WindowResult:
    """The result of one window, for one shard or merged across shards."""

    error_sums: pa.Table
    fit_statistics: dict[str, FitStatistics]  # by ensemble name
    worst_misses: pa.Table  # of the first ensemble
    counters: SeriesCounters
    partial_sums: dict[str, list[PartialSumsFile]]  # by ensemble name


@dataclass(frozen=True)
class WindowState:
    config: StageConfig
    prepared: PreparedShard
    actuals: Actuals


@dataclass(frozen=True)
class BacktestTask:
    source: StagedFiles
    latest_window: Window  # its history contains the actual values of all backtest windows
    configs: list[StageConfig]  # one per window
    calibrated_names: set[str]  # of the ensembles whose residuals are collected
    aggregator: TotalsAggregator | None
    covariances: dict[tuple[str, int], Floats]  # by ensemble name and origin period, where totals are scored
    seed: int

    def prepare(self, hash_range: HashRange) -> Iterator[tuple[InputsByMember, WindowState]]:
        """Reads the shard once, and yields it once per window."""
        shard = read_shard(self.source, hash_range)
        ground_truth = self._build_ground_truth(shard)
        for config in self.configs:
            yield self._prepare_window(shard, ground_truth, config)

    @ignore_float_errors
    def _build_ground_truth(self, shard: Shard) -> GroundTruth:
        return GroundTruth(shard, self.latest_window, self.configs[0].request.season)

    @ignore_float_errors
    def _prepare_window(
        self, shard: Shard, ground_truth: GroundTruth, config: StageConfig
    ) -> tuple[InputsByMember, WindowState]:
        inputs, prepared = prepare_batch(shard, config)
        assembled = prepared.assembled
        actuals = ground_truth.get_actuals(assembled.shard_indices, assembled.origins, config.window.horizon)
        return inputs, WindowState(config, prepared, actuals)

    @ignore_float_errors
    def finalize(self, state: WindowState, outputs: ShardOutputs) -> WindowResult:
        config = state.config
        assembled = state.prepared.assembled
        actuals = state.actuals
        forecast = postprocess_forecast(state.prepared, outputs, config)
        # All models are scored on the same points.
        for member_forecast in forecast.member_forecasts.values():
            actuals.actual[assembled.has_history & ~member_forecast.is_finite] = np.nan

        reference_deciles = actuals.reference[..., None].repeat(len(DECILES), axis=-1)
        errors = {REFERENCE: Errors(actuals, reference_deciles, DECILES, actuals.reference)}
        predictions = [prediction.select_levels(DECILES) for prediction in forecast.predictions]
        for ensemble, prediction in zip(config.ensembles, predictions, strict=True):
            errors[ensemble.name] = Errors(actuals, prediction.values, DECILES, prediction.mean)

        total_error_sums, partial_sums = self._score_totals(state, forecast)
        losses = errors[config.ensembles[0].name].series_sums["pinball"][:, 0]
        return WindowResult(
            error_sums=pa.concat_tables(total_error_sums + sum_errors(errors, state.prepared, config.window)),
            fit_statistics=self._collect_fit_statistics(state, forecast),
            worst_misses=select_examples(losses, assembled, predictions[0], config.window.calendar, actuals.actual),
            counters=assembled.counters,
            partial_sums=partial_sums,
        )

    def _score_totals(
        self, state: WindowState, forecast: ShardForecast
    ) -> tuple[list[pa.Table], dict[str, list[PartialSumsFile]]]:
        """Scores the totals of the series, and stages those of the groups, which are scored once they are merged."""
        error_sums = []
        partial_sums = {}
        for ensemble, prediction in zip(state.config.ensembles, forecast.predictions, strict=True):
            covariances = self.covariances.get((ensemble.name, state.config.window.origin.period))
            if self.aggregator is None or covariances is None:
                continue
            series_sums, group_sums = self.aggregator.sum_series(
                state.prepared.shard,
                state.prepared.assembled,
                prediction,
                Copula(covariances, self.seed),
                state.actuals,
            )
            error_sums.append(score_demand_sums(series_sums, ensemble.name, self.aggregator.windows))
            partial_sums[ensemble.name] = self.aggregator.stage_group_sums(uuid.uuid4().hex, group_sums)
        return error_sums, partial_sums

    def _collect_fit_statistics(self, state: WindowState, forecast: ShardForecast) -> dict[str, FitStatistics]:
        """Closed periods and series without history are left out, since the members do not forecast them."""
        assembled = state.prepared.assembled
        batch = state.prepared.prepared_batch
        is_modelled = ~assembled.is_closed & assembled.has_history[:, None]
        actual = np.where(is_modelled[:, None], state.actuals.actual, np.nan)

        statistics = {}
        for ensemble, uncalibrated in zip(state.config.ensembles, forecast.uncalibrated, strict=True):
            losses = None
            if len(ensemble.members) > 1:
                member_forecasts = [forecast.member_forecasts[member.name] for member in ensemble.members]
                deciles = [member_forecast.select_levels(DECILES).values for member_forecast in member_forecasts]
                losses = compute_blend_losses(actual, deciles, batch.flags.is_count, batch.segments)
            residuals = None
            if ensemble.name in self.calibrated_names:
                knot_values = uncalibrated.select_levels(KNOTS).values
                residuals = ResidualHistogram.from_forecasts(actual, knot_values, uncalibrated.mean, batch.segments)
            statistics[ensemble.name] = FitStatistics(losses, residuals)
        return statistics
