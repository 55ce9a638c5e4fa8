"""A computation in three steps, of which only the middle one needs a loaded model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chronos_dist.engines.protocol import WorkerResources

STEPS = ("prepare", "model", "finalize")


@dataclass(frozen=True)
class Pipeline[Task, Input, State, Model, Output, Result]:
    """`prepare` yields pairs for a task: the input goes to `run_model`, and the state directly to `finalize`.

    Each function is picklable and may be called from two threads at once.
    """

    prepare: Callable[[Task], Iterable[tuple[Input, State]]]
    model_factory: Callable[["WorkerResources"], Model]
    run_model: Callable[[Model, Input], Output]
    finalize: Callable[[State, Output], Result]

    def create_worker(self, resources: "WorkerResources") -> "FusedWorker[Task, Result]":
        return FusedWorker(self, self.model_factory(resources))


type TaskPipeline[Task, Result] = Pipeline[Task, Any, Any, Any, Any, Result]


@dataclass(frozen=True)
class PipelineOutput[Result]:
    results: list[Result]  # in the order of the tasks, and of the pairs that `prepare` yielded for each
    step_seconds: dict[str, float]  # summed over tasks


def merge_outputs[Result](outputs: Iterable[PipelineOutput[Result]]) -> PipelineOutput[Result]:
    results = []
    step_seconds = dict.fromkeys(STEPS, 0.0)
    for output in outputs:
        results += output.results
        for step in STEPS:
            step_seconds[step] += output.step_seconds[step]
    return PipelineOutput(results, step_seconds)


@dataclass(frozen=True)
class FusedWorker[Task, Result]:
    """Runs all steps of a task in sequence, in the process that holds the model."""

    pipeline: TaskPipeline[Task, Result]
    model: Any

    def __call__(self, task: Task) -> PipelineOutput[Result]:
        results = []
        step_seconds = dict.fromkeys(STEPS, 0.0)
        started_at = monotonic()
        for model_input, state in self.pipeline.prepare(task):
            prepared_at = monotonic()
            model_output = self.pipeline.run_model(self.model, model_input)
            predicted_at = monotonic()
            results.append(self.pipeline.finalize(state, model_output))
            step_seconds["prepare"] += prepared_at - started_at
            step_seconds["model"] += predicted_at - prepared_at
            started_at = monotonic()
            step_seconds["finalize"] += started_at - predicted_at
        return PipelineOutput(results, step_seconds)
