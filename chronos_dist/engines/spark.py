"""Runs tasks as Spark stages, using only APIs that both classic Spark and Spark Connect support."""

import os
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import DataFrame, SparkSession

from chronos_dist.engines.environment import override_environment
from chronos_dist.engines.outcomes import capture_outcome, unwrap_outcome
from chronos_dist.engines.pipeline import PipelineOutput, TaskPipeline, merge_outputs
from chronos_dist.engines.protocol import EngineSettings, WorkerResources

OUTCOME_SCHEMA = "index long, payload binary"
LOOPBACK_CONFIG = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.authenticate": "true",  # so that other users of the machine cannot connect
    "spark.log.level": "ERROR",
}
_function_cache: dict[str, Any] = {}  # per Python worker process, which Spark reuses across tasks
_function_cache_lock = threading.Lock()


@contextmanager
def open_spark_session() -> Iterator[SparkSession]:
    """Yields the caller's active session, or else a new session that is stopped on exit.

    A new session connects to the cluster of spark-submit or SPARK_REMOTE if there is one, and runs locally otherwise.
    """
    active_session = _find_active_session()
    if active_session is not None:
        yield active_session
        return
    builder = SparkSession.builder.appName("chronos-dist")
    environment = {}
    if "PYSPARK_GATEWAY_PORT" not in os.environ and "SPARK_REMOTE" not in os.environ:
        builder = builder.master("local[*]").config(map=dict(LOOPBACK_CONFIG))
        environment = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    with override_environment(environment):
        session = builder.getOrCreate()
        try:
            yield session
        finally:
            session.stop()


def _find_active_session() -> SparkSession | None:
    try:
        return SparkSession.active()  # unlike getActiveSession, it also finds another thread's session
    except PySparkRuntimeError:
        return None


class SparkEngine:
    name = "spark"

    def __init__(self, session: SparkSession, settings: EngineSettings) -> None:
        self._session = session
        self._settings = settings

    def map[Task, Result](self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
        return self._run_stage(function, tasks, len(tasks))

    def run_on_worker[Result](self, function: Callable[[WorkerResources], Result]) -> Result:
        settings = self._settings  # the closure must not capture `self`, whose session cannot be pickled
        return self._run_stage(lambda _: function(_configure_worker(settings)), [None], 1)[0]

    def run_pipeline[Task, Result](
        self, pipeline: TaskPipeline[Task, Result], tasks: Sequence[Task], label: str
    ) -> PipelineOutput[Result]:
        partition_count = len(tasks) if self._settings.actors == "auto" else self._settings.actors
        worker = CachedWorker(pipeline.create_worker, self._settings)
        return merge_outputs(self._run_stage(worker, tasks, partition_count))

    def _run_stage[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], partition_count: int
    ) -> list[Result]:
        pickled_tasks = [pickle.dumps(task) for task in tasks]

        def run_partition(batches: Any) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for index in batch["id"].to_pylist():
                    yield serialize_outcome(index, capture_outcome(function, pickle.loads(pickled_tasks[index])))

        task_indices = self._session.range(0, len(tasks), 1, partition_count)
        return collect_results(task_indices.mapInArrow(run_partition, OUTCOME_SCHEMA))


class CachedWorker[Task, Result]:
    """Calls `create_function` once per worker process and caches the result, evicting that of any earlier instance."""

    def __init__(
        self, create_function: Callable[[WorkerResources], Callable[[Task], Result]], settings: EngineSettings
    ) -> None:
        self._create_function = create_function
        self._settings = settings
        self._cache_key = uuid.uuid4().hex

    def __call__(self, task: Task) -> Result:
        with _function_cache_lock:
            if self._cache_key not in _function_cache:
                _function_cache.clear()
                _function_cache[self._cache_key] = self._create_function(_configure_worker(self._settings))
            function: Callable[[Task], Result] = _function_cache[self._cache_key]
        return function(task)


def _configure_worker(settings: EngineSettings) -> WorkerResources:
    """Restricts the process to its task's GPUs. Spark sets the thread count, but only reports the GPU addresses."""
    context = TaskContext.get()
    if context is not None and "gpu" in context.resources():
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", ",".join(context.resources()["gpu"].addresses))
    return WorkerResources(settings.use_gpu, None)


def serialize_outcome(index: int, outcome: Any) -> pa.RecordBatch:
    """Returns one row with a task's index and its pickled outcome."""
    return pa.record_batch({"index": [index], "payload": [pickle.dumps(outcome)]})


def collect_results(outcomes: DataFrame) -> list[Any]:
    """Executes `outcomes` and returns the results in task order, or raises the first error."""
    rows = sorted(outcomes.collect(), key=lambda row: row["index"])
    return [unwrap_outcome(pickle.loads(row["payload"])) for row in rows]
