"""Low-rank updates (LoRA) of the attention and feed-forward matrices, which merge into a standard checkpoint."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from chronos_dist.models.nn.layers import Linear
from chronos_dist.models.nn.network import Network

LORA_SCALE = 2  # alpha / rank


class LowRankUpdate(nn.Module):
    def __init__(self, weight: Tensor, rank: int) -> None:
        super().__init__()
        out_features, in_features = weight.shape
        self.down = nn.Parameter(torch.randn(rank, in_features) * in_features**-0.5)
        self.up = nn.Parameter(torch.zeros(out_features, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + LORA_SCALE * (self.up @ self.down)


def add_lora(network: Network, rank: int) -> None:
    """Adds the updates to `network`, and makes them its only trainable parameters."""
    network.requires_grad_(False)
    for name, module in list(network.named_modules()):
        if isinstance(module, Linear) and not name.startswith("input_patch_embedding"):
            parametrize.register_parametrization(module, "weight", LowRankUpdate(module.weight, rank))


def merge_lora(network: Network) -> None:
    for module in list(network.modules()):
        if parametrize.is_parametrized(module):
            parametrize.remove_parametrizations(module, "weight")
