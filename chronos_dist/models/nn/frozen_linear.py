"""Inference-only linear layers in float32 or bfloat16, and the factory that creates them from trained weights."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

type FrozenFeedForward = Callable[[Tensor], Tensor]
PREPACK_ROW_COUNT = 1024  # the input row count for which oneDNN optimizes a weight's memory layout


class FrozenLinear(Protocol):
    def __call__(self, x: Tensor, relu: bool = False) -> Tensor: ...


class TorchFrozenLinear:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight
        self._bias = bias

    def __call__(self, x: Tensor, relu: bool = False) -> Tensor:
        output = functional.linear(x.to(self._weight.dtype), self._weight, self._bias)
        return output.relu_() if relu else output


class OneDnnFrozenLinear:
    """Runs oneDNN's linear kernel on a prepacked weight, with a fused ReLU."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, PREPACK_ROW_COUNT)
        self._bias = bias

    def __call__(self, x: Tensor, relu: bool = False) -> Tensor:
        x = x.to(self._weight.dtype)
        activation = "relu" if relu else "none"
        output: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, activation, [], "")
        return output


class LinearFactory:
    """Creates frozen layers in `dtype`. The residual stream stays in float32, in a basis that the factory defines."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def without_quantization(self, dtype: torch.dtype | None = None) -> "LinearFactory":
        """Returns a float factory with the same basis, for layers whose rounding errors reach the output directly."""
        return LinearFactory(dtype or self.dtype)

    def rotate_basis(self, vectors: Tensor) -> Tensor:
        """Returns `vectors` with the last axis in the basis of the residual stream."""
        return vectors

    def apply_norm(self, x: Tensor, inverse_rms: Tensor) -> Tensor:
        """Returns `x * inverse_rms` in the input format of the layers from `create_input_linear`."""
        return x * inverse_rms

    def create_linear(self, weight: Tensor, bias: Tensor | None = None) -> FrozenLinear:
        """Returns a float layer, without a change of basis."""
        linear_class = OneDnnFrozenLinear if weight.is_cpu and is_onednn_supported(self.dtype) else TorchFrozenLinear
        if bias is not None:
            bias = bias.detach().to(self.dtype)
        return linear_class(weight.detach().to(self.dtype).contiguous(), bias)

    def create_input_linear(self, weight: Tensor) -> FrozenLinear:
        """Returns a layer whose input is the normalized residual stream."""
        return self.create_linear(self.rotate_basis(weight))

    def create_output_linear(self, weight: Tensor, bias: Tensor | None = None) -> FrozenLinear:
        """Returns a layer whose output is added to the residual stream."""
        if bias is not None:
            bias = self.rotate_basis(bias)
        return self.create_linear(self.rotate_basis(weight.T).T, bias)

    def create_feed_forward(self, up_weight: Tensor, down_weight: Tensor) -> FrozenFeedForward:
        up_projection = self.create_input_linear(up_weight)
        down_projection = self.create_output_linear(down_weight)
        return lambda x: down_projection(up_projection(x, relu=True))


def is_onednn_supported(dtype: torch.dtype) -> bool:
    """Returns whether oneDNN has kernels for `dtype` on this CPU."""
    if not torch.backends.mkldnn.is_available() or torch.cpu.get_capabilities()["architecture"] != "x86_64":
        return False
    return dtype != torch.bfloat16 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
