"""The device and each model's precision. They are chosen once per run, so that all workers agree."""

from collections.abc import Sequence
from dataclasses import dataclass

from chronos_dist.engines.protocol import WorkerResources
from chronos_dist.models.checkpoint import Checkpoint
from chronos_dist.models.precision import choose_device, choose_precision
from chronos_dist.models.sources import ANALOG_BASELINE, ModelSource


@dataclass(frozen=True)
class Placement:
    device: str
    precisions: dict[str, str]  # by model name

    @property
    def precision(self) -> str:
        """The distinct precisions of the models, for the run summary."""
        precisions = [precision for name, precision in self.precisions.items() if name != ANALOG_BASELINE.name]
        return ", ".join(dict.fromkeys(precisions))


def choose_placement(sources: Sequence[ModelSource], precision: str, device: str) -> Placement:
    torch_device = choose_device(device)
    precisions: dict[str, str] = {}
    for source in sources:
        if isinstance(source, Checkpoint):
            precisions[source.name] = choose_precision(precision, torch_device, source)
        else:
            precisions[source.name] = "float64"
    return Placement(str(torch_device), precisions)


def choose_worker_placement(sources: Sequence[ModelSource], precision: str, resources: WorkerResources) -> Placement:
    """Runs on a worker, since the driver may have no GPU. It also downloads the weights, to fail early."""
    for source in sources:
        if isinstance(source, Checkpoint):
            source.fetch_directory()
    device = {None: "auto", True: "cuda", False: "cpu"}[resources.use_gpu]
    return choose_placement(sources, precision, device)
