"""Chooses the engine, the device and the precision for a run's models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from chronos_dist.engines.protocol import Engine, WorkerResources
from chronos_dist.inference.ensemble import Ensemble, list_distinct_members
from chronos_dist.inference.placement import Placement, choose_worker_placement
from chronos_dist.inference.predictor import PredictorFactory
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.sources import ModelSource
from chronos_dist.runs.metrics import RunMetrics
from chronos_dist.runs.plan import RunPlan
from chronos_dist.runs.run import Run, choose_engine
from chronos_dist.storage.staging import Staging


@dataclass(frozen=True)
class InferenceSetup:
    engine: Engine
    predictor_factory: PredictorFactory
    revisions: tuple[str, ...]

    def record_in(self, metrics: RunMetrics) -> None:
        metrics.model_revision = ", ".join(self.revisions)
        metrics.precision = self.predictor_factory.placement.precision
        metrics.device = self.predictor_factory.placement.device
        metrics.engine = self.engine.name


def configure_inference(
    run: Run, plan: RunPlan, ensembles: Sequence[Ensemble], analog_ensemble: Ensemble | None = None, pass_count: int = 1
) -> InferenceSetup:
    """`pass_count` is how often the `ensembles` forecast the whole catalog, which decides whether Ray is started."""
    job = run.job
    members = list_distinct_members(ensembles)
    operations_per_series = 0.0
    for member in members:
        length = min(member.context, plan.catalog.period_count)
        operations_per_series += member.source.estimate_operations(
            length, job.input.variate_count, job.horizon, job.model.samples
        )
    if not any(isinstance(member.source, Checkpoint) for member in members):
        run.engines.prefer_cpus()
    engine = choose_engine(run.engines, plan.inputs, operations_per_series * plan.catalog.series_count * pass_count)

    if analog_ensemble:
        members += analog_ensemble.members
    sources = list({member.source.name: member.source for member in members}.values())
    placement = engine.run_on_worker(partial(_probe_worker, sources, job.model.precision, plan.source.staging))
    revisions = tuple(source.revision for source in sources if source.revision)
    return InferenceSetup(engine, PredictorFactory(placement, job.model), revisions)


def _probe_worker(
    sources: Sequence[ModelSource], precision: str, staging: Staging, resources: WorkerResources
) -> Placement:
    staging.require_shared_storage()
    return choose_worker_placement(sources, precision, resources)
