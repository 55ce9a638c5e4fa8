"""Runs tasks on threads of this process. Arrow, NumPy and torch release the GIL."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from chronos_dist.engines.pipeline import FusedWorker, PipelineOutput, TaskPipeline, merge_outputs
from chronos_dist.engines.progress import collect_with_progress
from chronos_dist.engines.protocol import EngineSettings, WorkerResources

MAX_THREADS = 8  # each thread keeps one task's rows in memory


class LocalEngine:
    name = "local"

    def __init__(self, settings: EngineSettings) -> None:
        self._worker_resources = WorkerResources(settings.use_gpu, None)
        self._model_factory: object = None
        self._model: object = None

    def map[Task, Result](self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
        with ThreadPoolExecutor(min(pa.cpu_count(), MAX_THREADS)) as executor:
            return collect_with_progress(executor.map(function, tasks), len(tasks), label)

    def run_on_worker[Result](self, function: Callable[[WorkerResources], Result]) -> Result:
        return function(self._worker_resources)

    def run_pipeline[Task, Result](
        self, pipeline: TaskPipeline[Task, Result], tasks: Sequence[Task], label: str
    ) -> PipelineOutput[Result]:
        # A backtest that fits weights runs one pipeline per window, all with the same model.
        if pipeline.model_factory != self._model_factory:
            self._model = pipeline.model_factory(self._worker_resources)
            self._model_factory = pipeline.model_factory
        worker = FusedWorker(pipeline, self._model)
        return merge_outputs(collect_with_progress(map(worker, tasks), len(tasks), label))
