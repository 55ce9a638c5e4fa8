"""One optimizer step, and the optimizer state that a training checkpoint stores."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from chronos_dist.models.allocator import retain_freed_memory
from chronos_dist.models.families.lat_pfn import LatPfn
from chronos_dist.models.families.patched import PatchedNetwork
from chronos_dist.models.loading import TrainableNetwork
from chronos_dist.models.precision import choose_float_precision
from chronos_dist.series.batch import Floats
from chronos_dist.training.corpus import WindowSpec
from chronos_dist.training.lora import add_lora
from chronos_dist.training.settings import Schedule

WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 1.0


class LossModule(nn.Module):
    """Computes a network's loss in `forward`, which is the method that DistributedDataParallel wraps."""

    def __init__(self, network: TrainableNetwork, window_spec: WindowSpec, uses_autocast: bool) -> None:
        super().__init__()
        self.network = network
        self._window_spec = window_spec
        self._uses_autocast = uses_autocast

    def forward(self, windows: Floats) -> Tensor:
        with torch.autocast(self.network.device.type, torch.bfloat16, enabled=self._uses_autocast):
            if isinstance(self.network, LatPfn):
                return self.network.compute_loss(windows)
            batch, actual = self._window_spec.split_inputs_and_labels(windows)
            if not (isinstance(self.network, PatchedNetwork) and self.network.is_multivariate):
                batch = batch.split_targets()
                actual = actual.reshape(-1, 1, self._window_spec.horizon)
            return self.network.compute_loss(batch, actual)


class TrainingStep:
    """Each call runs one optimizer step on a batch of windows, and returns the loss before the update."""

    def __init__(
        self,
        network: TrainableNetwork,
        window_spec: WindowSpec,
        schedule: Schedule,
        device: torch.device,
        is_distributed: bool,
    ) -> None:
        torch.manual_seed(schedule.seed)
        retain_freed_memory()
        if schedule.lora:
            add_lora(network, schedule.lora_rank)
        precision = choose_float_precision(device) if schedule.precision == "auto" else schedule.precision
        self.loss_module = LossModule(network.to(device), window_spec, uses_autocast=precision == "bfloat16")
        # Single-token attention does not use its query and key weights, so those get no gradient.
        self._training_loss = (
            DistributedDataParallel(self.loss_module, find_unused_parameters=True)
            if is_distributed
            else self.loss_module
        )
        self._parameters = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        assert schedule.learning_rate
        self._optimizer = torch.optim.AdamW(
            self._parameters.values(), schedule.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )
        # LambdaLR's state_dict stores the attributes of any callable but a plain function, so this is a lambda.
        self._scheduler = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda step: schedule.compute_learning_rate_factor(step)
        )

    def __call__(self, windows: Floats) -> Tensor:
        loss: Tensor = self._training_loss(windows)
        loss.backward()
        nn.utils.clip_grad_norm_(self._parameters.values(), MAX_GRADIENT_NORM, foreach=True)
        self._optimizer.step()
        self._scheduler.step()
        self._optimizer.zero_grad()
        return loss.detach()

    def copy_weights(self) -> dict[str, Tensor]:
        """Returns a CPU copy of the trainable parameters."""
        return {name: weight.detach().to("cpu", copy=True) for name, weight in self._parameters.items()}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        with torch.no_grad():
            for name, weight in weights.items():
                self._parameters[name].copy_(weight)

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.copy_weights(),
            "optimiser": self._optimizer.state_dict(),
            "rates": self._scheduler.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.load_weights(state["weights"])
        self._optimizer.load_state_dict(state["optimiser"])
        self._scheduler.load_state_dict(state["rates"])
