"""The interface of an engine, its settings, and the resources that it allocates to workers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from chronos_dist.engines.pipeline import PipelineOutput, TaskPipeline
from chronos_dist.errors import InputError


@dataclass(frozen=True)
class EngineSettings:
    kind: Literal["auto", "local", "ray", "spark"] = "auto"
    actors: int | Literal["auto"] = "auto"
    gpus_per_actor: float | Literal["auto"] = "auto"
    wait_seconds: float = 1800  # the timeout for an autoscaling cluster to provide the requested resources

    def __post_init__(self) -> None:
        if self.actors != "auto" and self.actors < 1:
            raise InputError(f"actors must be auto, or 1 or more, not {self.actors}")
        if self.gpus_per_actor != "auto" and not 0 <= self.gpus_per_actor <= 1:
            raise InputError(
                f"gpus_per_actor must be auto or from 0 to 1, not {self.gpus_per_actor:g}; a model runs on one GPU"
            )

    @property
    def use_gpu(self) -> bool | None:
        """Whether the job requests GPUs, or None if `gpus_per_actor` is auto."""
        return None if self.gpus_per_actor == "auto" else self.gpus_per_actor > 0


@dataclass(frozen=True)
class WorkerResources:
    """The resources of one worker in the pool."""

    use_gpu: bool | None  # None uses a GPU if the machine has one
    thread_count: int | None  # None keeps the process's setting


@dataclass(frozen=True)
class TrainingResources:
    """The resources of a group of data-parallel training workers."""

    worker_count: int
    resources_per_worker: dict[str, float]  # a Ray resource bundle
    thread_count: int  # per worker


class Engine(Protocol):
    """Runs tasks and returns their results in task order. A worker's InputError is raised unwrapped in the driver."""

    name: str

    def map[Task, Result](self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
        """Applies `function` to the tasks on CPUs. `label` names the stage in progress reports."""

    def run_on_worker[Result](self, function: Callable[[WorkerResources], Result]) -> Result:
        """Calls `function` once, on a worker with the same resources as those of the pool."""

    def run_pipeline[Task, Result](
        self, pipeline: TaskPipeline[Task, Result], tasks: Sequence[Task], label: str
    ) -> PipelineOutput[Result]:
        """Runs the tasks through `pipeline` on a pool of workers, each of which creates the model once."""
