"""`embed`: one vector per series, from a model's encoder."""

from functools import partial
from typing import Any

import pyarrow as pa

from chronos_dist.config import Job, JobSource, load_job
from chronos_dist.config.models import AUTO
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.errors import InputError
from chronos_dist.inference.ensemble import Ensemble, EnsembleMember
from chronos_dist.inference.resolver import ModelResolver
from chronos_dist.inference.selection import ModelSelection
from chronos_dist.limits import check_grid
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.pipeline.embedding import EMBEDDING_FIELD, EmbeddingTask
from chronos_dist.pipeline.stages import StageConfig
from chronos_dist.runs.column_names import resolve_job_names
from chronos_dist.runs.inference_setup import configure_inference
from chronos_dist.runs.publisher import Publisher
from chronos_dist.runs.result_tables import require_forecast_series
from chronos_dist.runs.run import open_run, plan_run
from chronos_dist.runs.summary import RunSummary
from chronos_dist.series.preprocessing.counters import SeriesCounters


def embed(job: JobSource = None, /, **overrides: Any) -> RunSummary:
    """Writes the table `embeddings`, for the series that a forecast would give to the model."""
    job = load_job(job, overrides)
    output_names = resolve_job_names(job, extra_reserved_names=(EMBEDDING_FIELD.name, "similarity"))
    with open_run("embed", job) as run:
        plan = plan_run(run, partial(_select_encoder, job))
        model = plan.models.ensembles[0].members[0].source
        key_fields = [(output_names[key.name], key.type) for key in plan.inputs.columns.key_schema]
        schema = pa.schema([*key_fields, EMBEDDING_FIELD, ("model", pa.string())])
        metrics = run.metrics
        metrics.model = model.name

        with Publisher(run, plan, {"embeddings": schema}, [plan.origin]) as publisher:
            plan.audit_input(metrics.timer)
            with metrics.timer.measure_stage("forecast"):
                setup = configure_inference(run, plan, plan.models.ensembles)
                setup.record_in(metrics)
                config = StageConfig(plan.window, plan.build_request(levels=()), ensembles=())
                task = EmbeddingTask(plan.source, config, model, schema, publisher.writer, plan.origin)
                pipeline = Pipeline(task.prepare, setup.predictor_factory, task.run_encoder, task.finalize)
                output = setup.engine.run_pipeline(pipeline, plan.hash_ranges, "embedding")

            files = []
            counters = SeriesCounters()
            for shard_files, shard_counters in output.results:
                files += shard_files
                counters += shard_counters
            require_forecast_series(counters)
            metrics.series = counters.series_count
            metrics.series_forecast = counters.forecast_count
            metrics.skipped = counters.skip_reasons
            metrics.add_worker_seconds(output.step_seconds)
            return publisher.publish({"embeddings": files})


def _select_encoder(job: Job, resolver: ModelResolver) -> ModelSelection:
    source = None if job.model.name == AUTO else resolver.resolve_model(job.model.name)
    if not isinstance(source, Checkpoint) or source.is_delegated:
        raise InputError(
            f"'{job.model.name}' has no encoder. Set model.name to a Chronos-T5, Bolt, Chronos-2 or LaT-PFN."
        )
    context = source.resolve_context_length(job.model.context)
    check_grid(job.input.variate_count, context, job.horizon)
    return ModelSelection(context, (Ensemble.from_member(EnsembleMember(source, context)),))
