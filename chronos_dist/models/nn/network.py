"""The base class of the natively implemented families: one differentiable module for training and inference."""

import json
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor, nn

from chronos_dist.models.checkpoint import CONFIG_FILE, WEIGHTS_FILE
from chronos_dist.models.nn.frozen_linear import LinearFactory
from chronos_dist.series.batch import Batch

CPU_TOKENS_PER_THREAD = 2048  # enough rows for efficient matrix multiplication, few enough to stay in the CPU cache
GPU_BYTES_PER_ACTIVATION = 2048  # leaves memory for several actors on one GPU


class Network(nn.Module):
    shared: nn.Embedding  # the token embedding

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        self.config = config
        self.context_length: int = config["chronos_config"]["context_length"]
        self.is_frozen = False
        # Maps a frozen encoder's output to the original's: it reverts the rotation and applies the final norm's weight.
        self._embedding_transform: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def to_tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def get_token_budget(self) -> int:
        """Returns the number of tokens to process in one encoder pass."""
        if self.device.type == "cpu":
            return CPU_TOKENS_PER_THREAD * torch.get_num_threads()
        memory_bytes = torch.cuda.get_device_properties(self.device).total_memory
        return int(memory_bytes // (GPU_BYTES_PER_ACTIVATION * self.config["d_model"]))

    def embed(self, batch: Batch) -> Tensor:
        """Returns the encoder output averaged over the observed tokens, as [series, d_model]."""
        encoder_output, token_mask = self.encode_history(self.to_tensor(batch.past[..., -self.context_length :]))
        token_sum = (token_mask[:, None].to(encoder_output.dtype) @ encoder_output)[:, 0].float()
        token_mean = token_sum / token_mask.sum(1, keepdim=True).clamp(min=1)
        return token_mean if self._embedding_transform is None else token_mean @ self._embedding_transform

    def encode_history(self, past: Tensor) -> tuple[Tensor, Tensor]:
        """Maps [series, 1, period] to the encoder output [series, token, d_model] and the mask of observed tokens."""
        raise NotImplementedError

    def freeze(self, factory: LinearFactory) -> None:
        """Converts the network to its inference form, irreversibly. Each subclass extends this to its layers."""
        self.requires_grad_(False)
        self.is_frozen = True
        norm_weight = self.get_parameter("encoder.final_layer_norm.weight")
        self._embedding_transform = factory.rotate_basis(norm_weight.diag()).T
        self.shared.weight.data = factory.rotate_basis(self.shared.weight)

    def save(self, directory: Path) -> None:
        """Writes a standard Hugging Face checkpoint."""
        if self.is_frozen:
            raise RuntimeError("a frozen network has folded weights and cannot be saved; save it before freeze()")
        directory.mkdir(parents=True, exist_ok=True)
        (directory / CONFIG_FILE).write_text(json.dumps(self.config, indent=2))
        save_file(self.state_dict(), directory / WEIGHTS_FILE, metadata={"format": "pt"})
