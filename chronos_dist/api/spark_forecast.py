"""`chronos_dist.spark.forecast`: the stages of a forecast job, on a Spark DataFrame."""

import logging
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from chronos_dist.config import FrameJob
from chronos_dist.engines.pipeline import Pipeline
from chronos_dist.engines.spark import CachedWorker, SparkEngine
from chronos_dist.engines.timer import StageTimer
from chronos_dist.errors import InputError
from chronos_dist.inference.placement import choose_worker_placement
from chronos_dist.inference.predictor import PredictorFactory
from chronos_dist.inference.resolver import REGISTRY_PREFIX, ModelResolver
from chronos_dist.inference.selection import select_single_model
from chronos_dist.ingestion.spark_staging import open_frames, stage_frames
from chronos_dist.pipeline.frames import FrameTask
from chronos_dist.pipeline.stages import run_model
from chronos_dist.runs.column_names import resolve_frame_names
from chronos_dist.runs.plan import resolve_plan
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.location import Location

log = logging.getLogger(__name__)


def forecast_dataframe(sales: DataFrame, future: DataFrame | None, job: FrameJob) -> tuple[DataFrame, DataFrame]:
    """Returns the forecasts and the skipped series, which Spark computes when they are used."""
    output_names = resolve_frame_names(job.input, "withColumnsRenamed")
    _validate_settings(job)
    resolver = ModelResolver(Location.parse(job.registry) if job.registry else None)
    select_models = partial(select_single_model, job, job.model)
    select_models(resolver)  # before counting the rows, which runs a Spark job
    inputs = open_frames(job.input, sales, future)
    timer = StageTimer()
    plan = resolve_plan(job, inputs, partial(stage_frames, inputs, sales, future), select_models, resolver, timer)
    plan.audit_input(timer)
    for note in plan.window.origin.notes:
        log.warning(note)

    sources = [plan.models.ensembles[0].members[0].source]
    engine = SparkEngine(sales.sparkSession, job.engine)
    placement = engine.run_on_worker(partial(choose_worker_placement, sources, job.model.precision))
    task = FrameTask.from_plan(plan, output_names, job.quantiles)
    pipeline = Pipeline(task.prepare, PredictorFactory(placement, job.model), run_model, task.finalize)
    worker = CachedWorker(pipeline.create_worker, job.engine)

    def build_frame(table_name: str) -> DataFrame:
        def forecast_shards(shards: Iterator[Shard]) -> pa.Table:
            shard_tables = []
            for shard in shards:
                tables, _ = worker(shard).results[0]
                shard_tables.append(tables[table_name])
            return pa.concat_tables(shard_tables)

        schema = from_arrow_schema(task.tables.schemas[table_name])
        return plan.source.transform_shards(forecast_shards, schema, plan.shard_count)

    return build_frame("forecasts"), build_frame("skipped")


def _validate_settings(job: FrameJob) -> None:
    if job.input.where:
        raise InputError("where is not supported on a DataFrame. Call its filter method instead.")
    if job.model.requires_fit:
        raise InputError("auto and calibrate are not supported on a DataFrame. Run a job with engine.kind: spark.")
    if job.model.name.startswith(REGISTRY_PREFIX) and not job.registry:
        raise InputError(f"the model '{job.model.name}' needs the argument registry=PATH.")
