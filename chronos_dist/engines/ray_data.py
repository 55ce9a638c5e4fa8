"""Runs tasks as Ray Data stages. A dataset contains only pickled tasks, so no read stage competes with the actors."""

import logging
import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
import ray.data
from ray.util.placement_group import placement_group, remove_placement_group

from chronos_dist.engines.outcomes import capture_outcome, unwrap_outcome
from chronos_dist.engines.pipeline import PipelineOutput, TaskPipeline, merge_outputs
from chronos_dist.engines.progress import collect_with_progress
from chronos_dist.engines.protocol import EngineSettings, TrainingResources, WorkerResources
from chronos_dist.errors import InputError, RunError

type Row = dict[str, Any]  # a task's "index", and its pickled description or outcome as "payload"

POLL_INTERVAL_SECONDS = 5
MAX_CPU_ACTORS_PER_NODE = 16  # each actor loads a copy of the model, so larger nodes run more threads per actor
ROUNDING_TOLERANCE = 1e-9  # for the number of fractional requests that fit in a resource
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PoolPlan:
    actor_count: int
    worker_resources: WorkerResources
    remote_options: dict[str, Any]  # Ray's num_cpus and num_gpus for one actor


class RayEngine:
    name = "ray"

    def __init__(self, settings: EngineSettings, can_autoscale: bool) -> None:
        self._settings = settings
        self._can_autoscale = can_autoscale

    def map[Task, Result](self, function: Callable[[Task], Result], tasks: Sequence[Task], label: str) -> list[Result]:
        def process_row(row: Row) -> Row:
            return _run_pickled_task(function, row)

        if not _has_node_with({"num_cpus": 1}):
            self._run_remote(bool, None, {"num_cpus": 1})  # a no-op task, to wait for a node with a timeout
        return _collect_results(_create_dataset(tasks).map(process_row, num_cpus=1), len(tasks), label)

    def run_on_worker[Result](self, function: Callable[[WorkerResources], Result]) -> Result:
        plan = self._plan_pool()
        if not self._can_autoscale and not plan.worker_resources.use_gpu:
            # An embedded cluster runs on this machine, and starting a worker takes seconds.
            return function(plan.worker_resources)
        return self._run_remote(function, plan.worker_resources, plan.remote_options)

    def run_pipeline[Task, Result](
        self, pipeline: TaskPipeline[Task, Result], tasks: Sequence[Task], label: str
    ) -> PipelineOutput[Result]:
        plan = self._plan_pool()
        dataset = _create_dataset(tasks).map(
            PoolWorker,
            fn_constructor_args=(pipeline.create_worker, plan.worker_resources),
            compute=_create_pool_strategy(plan, len(tasks)),
            **plan.remote_options,
        )
        return merge_outputs(_collect_results(dataset, len(tasks), label))

    def wait_for_training_resources(self) -> TrainingResources:
        """Returns the resources for training once all workers can be scheduled. Ray Train would wait indefinitely."""
        plan = self._plan_pool()
        if plan.worker_resources.use_gpu:
            bundle = {"GPU": plan.remote_options["num_gpus"], "CPU": 0}
        else:  # workers that reserved every CPU would starve the tasks that sample their data
            bundle = {"CPU": round(min(1, plan.remote_options["num_cpus"] / 4), 3)}
        probe_group = placement_group([bundle] * plan.actor_count)
        try:
            if not probe_group.wait(self._settings.wait_seconds):
                raise self._create_timeout_error(f"{plan.actor_count} workers with {bundle}")
        finally:
            remove_placement_group(probe_group)
        return TrainingResources(plan.actor_count, bundle, plan.worker_resources.thread_count or 1)

    def _plan_pool(self) -> PoolPlan:
        """Resolves the `auto` settings against the nodes that the cluster has now."""
        node_resources = _list_node_resources()
        gpu_count = sum(resources.get("GPU", 0) for resources in node_resources)
        gpus_per_actor = self._resolve_gpus_per_actor(gpu_count)
        if gpus_per_actor:
            return self._plan_gpu_pool(gpu_count, gpus_per_actor)
        cpu_counts = [int(resources["CPU"]) for resources in node_resources if resources.get("CPU", 0) >= 1]
        return self._plan_cpu_pool(cpu_counts or [1])

    def _resolve_gpus_per_actor(self, gpu_count: float) -> float:
        if self._settings.gpus_per_actor != "auto":
            return self._settings.gpus_per_actor
        if not gpu_count:
            return 0
        if self._settings.actors == "auto":
            return 1
        return 1 / math.ceil(self._settings.actors / gpu_count)

    def _plan_gpu_pool(self, gpu_count: float, gpus_per_actor: float) -> PoolPlan:
        if not gpu_count and not self._can_autoscale:
            raise InputError(
                "the job asks for GPUs, and this machine has none. Set RAY_ADDRESS to a cluster with GPUs, "
                "or engine.gpus_per_actor=0."
            )
        actor_count = self._settings.actors
        if actor_count == "auto":
            actor_count = max(1, int(gpu_count) * int(1 / gpus_per_actor + ROUNDING_TOLERANCE))
        # Actors that reserve no CPU can be scheduled on any GPU node, and do not block CPU tasks.
        return PoolPlan(actor_count, WorkerResources(True, 2), {"num_gpus": gpus_per_actor, "num_cpus": 0})

    def _plan_cpu_pool(self, cpu_counts: list[int]) -> PoolPlan:
        """Sizes the actors for the smallest node. `cpu_counts` has one element per node."""
        if self._settings.actors == "auto":
            threads_per_actor = math.ceil(min(cpu_counts) / MAX_CPU_ACTORS_PER_NODE)
            actor_count = sum(cpu_count // threads_per_actor for cpu_count in cpu_counts)
            return PoolPlan(actor_count, WorkerResources(False, threads_per_actor), {"num_cpus": threads_per_actor})
        actor_count = self._settings.actors
        cpus_per_actor = min(cpu_counts) / math.ceil(actor_count / len(cpu_counts))
        if cpus_per_actor >= 1:
            cpus_per_actor = int(cpus_per_actor)
        elif self._can_autoscale:
            cpus_per_actor = 1
        else:
            cpus_per_actor = math.floor(cpus_per_actor * 1000) / 1000
        return PoolPlan(actor_count, WorkerResources(False, math.ceil(cpus_per_actor)), {"num_cpus": cpus_per_actor})

    def _run_remote[Result](
        self, function: Callable[[Any], Result], argument: Any, remote_options: dict[str, Any]
    ) -> Result:
        """Runs `function(argument)` as a Ray Core task. Unlike Ray Data, it times out if no node has the resources."""
        outcome_ref = ray.remote(capture_outcome).options(**remote_options).remote(function, argument)
        deadline = time.monotonic() + self._settings.wait_seconds
        has_logged = False
        while not ray.wait([outcome_ref], timeout=POLL_INTERVAL_SECONDS)[0]:
            if _has_node_with(remote_options):
                continue
            if time.monotonic() > deadline:
                ray.cancel(outcome_ref, force=True)
                raise self._create_timeout_error(f"worker with {remote_options}")
            if not has_logged:
                has_logged = True
                logger.info("waiting for a node that has %s", remote_options)
        result: Result = unwrap_outcome(ray.get(outcome_ref))
        return result

    def _create_timeout_error(self, requested_resources: str) -> RunError:
        return RunError(
            f"the cluster gave no {requested_resources} in {self._settings.wait_seconds:g} seconds. "
            "Add such nodes, lower engine.actors or engine.gpus_per_actor, or raise engine.wait_seconds"
        )


def silence_ray_data(context: ray.data.DataContext) -> None:
    """Disables Ray Data's progress bars, and its log messages below ERROR."""
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    context.enable_progress_bars = False
    context.print_on_execution_start = False


class PoolWorker:
    """A Ray Data actor. It initializes on its first task, so that an initialization error is returned as an outcome."""

    def __init__(
        self, create_function: Callable[[WorkerResources], Callable[[Any], Any]], resources: WorkerResources
    ) -> None:
        self._create_function = create_function
        self._resources = resources
        self._function: Callable[[Any], Any] | None = None
        self._initialization_lock = threading.Lock()

    def __call__(self, row: Row) -> Row:
        return _run_pickled_task(self._run_task, row)

    def _run_task(self, task: Any) -> Any:
        with self._initialization_lock:
            if self._function is None:
                self._function = self._create_function(self._resources)
        return self._function(task)


def _create_pool_strategy(plan: PoolPlan, task_count: int) -> ray.data.ActorPoolStrategy:
    if plan.worker_resources.use_gpu:
        concurrency = 2  # one thread reads and writes while the other runs the model
        actor_capacity = ray.cluster_resources().get("GPU", 0) / plan.remote_options["num_gpus"]
    else:
        concurrency = 1
        actor_capacity = ray.cluster_resources().get("CPU", 0) / plan.remote_options["num_cpus"]
    pool_size = min(plan.actor_count, task_count)
    queued_task_count = 1 if task_count > 8 * plan.actor_count else 0  # queueing unbalances a short run
    return ray.data.ActorPoolStrategy(
        # Ray Data shrinks an idle pool to min_size, so min_size is as many actors as the cluster can schedule now.
        min_size=max(1, min(pool_size, int(actor_capacity + ROUNDING_TOLERANCE))),
        initial_size=pool_size,
        max_size=pool_size,
        max_tasks_in_flight_per_actor=concurrency + queued_task_count,
        max_concurrent_calls_per_actor=concurrency,
        enable_true_multi_threading=True,
    )


def _list_node_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _has_node_with(remote_options: dict[str, Any]) -> bool:
    """Returns whether a node's total resources, free or not, cover `remote_options`."""
    return any(
        resources.get("CPU", 0) >= remote_options.get("num_cpus", 0)
        and resources.get("GPU", 0) >= remote_options.get("num_gpus", 0)
        for resources in _list_node_resources()
    )


def _create_dataset(tasks: Sequence[Any]) -> ray.data.Dataset:
    """Returns a dataset with one block per task."""
    rows = [{"index": index, "payload": pickle.dumps(task)} for index, task in enumerate(tasks)]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    silence_ray_data(dataset.context)
    return dataset


def _run_pickled_task(function: Callable[[Any], Any], row: Row) -> Row:
    outcome = capture_outcome(function, pickle.loads(row["payload"]))
    return {"index": row["index"], "payload": pickle.dumps(outcome)}


def _iterate_results(dataset: ray.data.Dataset) -> Iterator[tuple[int, Any]]:
    """Yields (task index, result) in order of completion, and raises the first error."""
    batches: Any = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    for batch in batches:
        for row in batch.to_pylist():
            yield row["index"], unwrap_outcome(pickle.loads(row["payload"]))


def _collect_results(dataset: ray.data.Dataset, task_count: int, label: str) -> list[Any]:
    """Executes the dataset and returns the results in task order."""
    results_by_index = dict(collect_with_progress(_iterate_results(dataset), task_count, label))
    return [results_by_index[index] for index in range(task_count)]
