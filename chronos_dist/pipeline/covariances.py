"""Estimates the copula's covariances for totals, from a model's errors on a sample of series at earlier origins."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from chronos_dist.distribution.copula import BIN_LEVELS
from chronos_dist.distribution.dependence import Moments, fit_factor_covariances
from chronos_dist.engines.pipeline import Pipeline, TaskPipeline
from chronos_dist.engines.protocol import WorkerResources
from chronos_dist.evaluation.ground_truth import GroundTruth
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.model_inputs import InputsByMember
from chronos_dist.inference.prediction import ForecastRequest, ignore_float_errors
from chronos_dist.ingestion.file_staging import MAX_SHARD_ROWS, StagedFiles
from chronos_dist.pipeline.stages import (
    PreparedShard,
    ShardOutputs,
    StageConfig,
    postprocess_forecast,
    prepare_batch,
    read_shard,
    run_model,
)
from chronos_dist.runs.inference_setup import InferenceSetup
from chronos_dist.runs.plan import RunPlan
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.staging import HashRange
from chronos_dist.totals.aggregator import build_marginals
from chronos_dist.totals.hierarchy import Hierarchy

MAX_WINDOW_COUNT = 8
SAMPLE_SIZE = 768
MAX_SERIES_PER_GROUP = 8  # among the series that are sampled because they share a group
MIN_OPERATIONS_FOR_POOL = 2e12  # about ten seconds on two cores; less is done before a pool would have started


@dataclass(frozen=True)
class CovarianceEstimator:
    plan: RunPlan
    setup: InferenceSetup
    hierarchy: Hierarchy
    request: ForecastRequest

    def estimate_covariances(self, member: EnsembleMember, windows: Sequence[Window]) -> list[Floats]:
        """Returns [factor, lag] for each window, from the errors in the windows that end by its origin."""
        earlier_windows = [self._list_earlier_windows(window) for window in windows]
        distinct_windows: dict[int, Window] = {}
        for window_list in earlier_windows:
            distinct_windows |= {window.origin.period: window for window in window_list}
        results = self._compute_moments(member, list(distinct_windows.values()))
        moments_by_period = dict(zip(distinct_windows, results, strict=True))

        estimates = []
        for window_list in earlier_windows:
            moments = [moments_by_period[window.origin.period] for window in window_list]
            estimates.append(fit_factor_covariances(moments, len(self.hierarchy.levels), self.request.horizon))
        return estimates

    def _list_earlier_windows(self, window: Window) -> list[Window]:
        """Each has at least one horizon of history."""
        period_count = window.origin.period - self.plan.catalog.first_period + 1
        window_count = min(MAX_WINDOW_COUNT, period_count // window.horizon - 1)
        offset = self.plan.window.origin.period - window.origin.period
        return [
            self.plan.build_earlier_window(offset + window.horizon * number) for number in range(1, window_count + 1)
        ]

    def _compute_moments(self, member: EnsembleMember, windows: list[Window]) -> list[Moments]:
        plan = self.plan
        config = StageConfig(plan.window, replace(self.request, levels=BIN_LEVELS), (Ensemble.from_member(member),))
        hash_range = HashRange(0, math.ceil(plan.catalog.row_count / MAX_SHARD_ROWS))
        task = MomentsTask(plan.source, hash_range, config, self.hierarchy)
        pipeline = Pipeline(task.prepare, self.setup.predictor_factory, run_model, task.finalize)

        operations_per_series = member.source.estimate_operations(
            member.context,
            plan.window.layout.variate_count,
            self.request.horizon,
            self.setup.predictor_factory.sampling.samples,
        )
        series_count = min(SAMPLE_SIZE, plan.catalog.series_count)
        if operations_per_series * series_count * len(windows) > MIN_OPERATIONS_FOR_POOL:
            return self.setup.engine.run_pipeline(pipeline, windows, "estimating covariances").results
        return self.setup.engine.run_on_worker(partial(_run_on_one_worker, pipeline, windows))


@dataclass(frozen=True)
class MomentsTask:
    source: StagedFiles
    hash_range: HashRange  # from which the sample is drawn
    config: StageConfig
    hierarchy: Hierarchy

    def prepare(self, window: Window) -> Iterator[tuple[InputsByMember, tuple[PreparedShard, Floats]]]:
        sample, ground_truth = self._sample
        inputs, prepared = prepare_batch(sample, replace(self.config, window=window))
        actuals = ground_truth.get_actuals(prepared.assembled.shard_indices, prepared.assembled.origins, window.horizon)
        yield inputs, (prepared, actuals.actual)

    @ignore_float_errors
    def finalize(self, state: tuple[PreparedShard, Floats], outputs: ShardOutputs) -> Moments:
        prepared, actual = state
        prediction = postprocess_forecast(prepared, outputs, self.config).predictions[0]
        series_indices = np.flatnonzero(prediction.is_finite)
        errors = (actual - prediction.mean)[series_indices].reshape(-1, self.config.request.horizon)
        members = self.hierarchy.build_members(prepared.shard, prepared.assembled.shard_indices[series_indices])
        group_codes = [groups.codes for groups in self.hierarchy.build_groups(members)]
        return Moments.from_errors(errors, build_marginals(prediction, series_indices), group_codes)

    @cached_property
    @ignore_float_errors
    def _sample(self) -> tuple[Shard, GroundTruth]:
        """Reads once per worker."""
        shard = read_shard(self.source, self.hash_range)
        sample = shard.take(_select_sample(shard, self.hierarchy))
        return sample, GroundTruth(sample, self.config.window, 1)


def _run_on_one_worker(
    pipeline: TaskPipeline[Window, Moments], windows: list[Window], resources: WorkerResources
) -> list[Moments]:
    worker = pipeline.create_worker(replace(resources, thread_count=None))
    moments = []
    for window in windows:
        moments += worker(window).results
    return moments


def _select_sample(shard: Shard, hierarchy: Hierarchy) -> Ints:
    """Returns series indices. They are in hash order, so any prefix is a random sample.

    With many groups, few random series would share one, so part of the sample is drawn group by group.
    """
    all_indices = np.arange(len(shard))
    level_groups = hierarchy.build_groups(hierarchy.build_members(shard, all_indices))
    level_quota = SAMPLE_SIZE // (len(level_groups) + 1)
    candidates = []
    for groups in level_groups:
        codes = groups.codes[:: len(hierarchy.targets)]
        order = np.argsort(codes, kind="stable")
        sorted_codes = codes[order]
        ranks_in_group = all_indices - np.searchsorted(sorted_codes, sorted_codes)
        group_sizes = np.bincount(codes)[sorted_codes]
        candidates.append(order[(ranks_in_group < MAX_SERIES_PER_GROUP) & (group_sizes > 1)][:level_quota])
    ranked_indices = np.concatenate([*candidates, all_indices])
    _, first_positions = np.unique(ranked_indices, return_index=True)
    return np.sort(ranked_indices[np.sort(first_positions)][:SAMPLE_SIZE])
