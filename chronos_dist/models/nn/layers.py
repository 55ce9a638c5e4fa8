"""Position-wise layers: linear, embedding, RMS norm, feed-forward and patch projection."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chronos_dist.models.nn.frozen_linear import FrozenFeedForward, FrozenLinear, LinearFactory


@dataclass(frozen=True)
class LayerConfig:
    d_model: int
    d_ff: int
    head_count: int
    head_dim: int
    norm_epsilon: float

    @classmethod
    def from_model_config(cls, config: dict[str, Any]) -> "LayerConfig":
        return cls(
            d_model=config["d_model"],
            d_ff=config["d_ff"],
            head_count=config["num_heads"],
            head_dim=config["d_kv"],
            norm_epsilon=config.get("layer_norm_epsilon", 1e-6),
        )


class Linear(nn.Linear):
    """A trainable linear layer with the call signature of `FrozenLinear`."""

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        output = functional.linear(x, self.weight, self.bias)
        return output.relu_() if relu else output


def create_linear(in_features: int, out_features: int, bias: bool = False) -> Any:
    """Returns a `Linear`, typed as Any because `freeze` replaces it with a `FrozenLinear`."""
    return Linear(in_features, out_features, bias=bias)


def create_embedding(token_count: int, d_model: int) -> nn.Embedding:
    # On the meta device nn.Embedding's default initializer imports the compiler stack, which takes a second.
    return nn.Embedding(token_count, d_model, _weight=torch.empty(token_count, d_model).uniform_(-1, 1))


class RMSNorm(nn.Module):
    def __init__(self, layer_config: LayerConfig) -> None:
        super().__init__()
        self.weight: nn.Parameter | None = nn.Parameter(torch.ones(layer_config.d_model))
        self.epsilon = layer_config.norm_epsilon
        self._factory: LinearFactory | None = None

    def forward(self, x: Tensor) -> Tensor:
        sum_of_squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square()
        inverse_rms = torch.rsqrt(sum_of_squares / x.shape[-1] + self.epsilon)
        if self._factory is not None:
            return self._factory.apply_norm(x, inverse_rms)
        if self.weight is None:
            return x * inverse_rms
        return x * inverse_rms * self.weight

    def pop_weight(self, factory: LinearFactory | None = None) -> Tensor:
        """Removes and returns the weight, for the caller to fold into the next matrices.

        With a `factory`, the norm's output is from then on in the format of that factory's input layers.
        """
        weight = self.weight
        assert weight is not None
        self.weight = None
        self._factory = factory
        return weight


class FeedForward(nn.Module):
    """A pre-norm residual MLP. `module_name` is the state_dict key of its matrices, which varies by family."""

    def __init__(self, layer_config: LayerConfig, module_name: str) -> None:
        super().__init__()
        self.layer_norm = RMSNorm(layer_config)
        projections = {
            "wi": create_linear(layer_config.d_model, layer_config.d_ff),
            "wo": create_linear(layer_config.d_ff, layer_config.d_model),
        }
        self.add_module(module_name, nn.ModuleDict(projections))
        self._module_name = module_name
        self._frozen_mlp: FrozenFeedForward | None = None

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.layer_norm(x)
        if self._frozen_mlp is not None:
            return x + self._frozen_mlp(normalized)
        mlp = getattr(self, self._module_name)
        return x + mlp.wo(mlp.wi(normalized, relu=True))  # type: ignore[no-any-return]

    def freeze(self, factory: LinearFactory) -> None:
        mlp = getattr(self, self._module_name)
        up_weight = mlp.wi.weight * self.layer_norm.pop_weight(factory)
        self._frozen_mlp = factory.create_feed_forward(up_weight, mlp.wo.weight)
        delattr(self, self._module_name)


class PatchProjection(nn.Module):
    """An MLP with a linear skip connection, which maps patches to the residual stream or the stream to patches."""

    def __init__(self, in_features: int, hidden_features: int, out_features: int) -> None:
        super().__init__()
        self.hidden_layer = create_linear(in_features, hidden_features, bias=True)
        self.output_layer = create_linear(hidden_features, out_features, bias=True)
        self.residual_layer = create_linear(in_features, out_features, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.output_layer(self.hidden_layer(x, relu=True)).float() + self.residual_layer(x)  # type: ignore[no-any-return]

    def freeze_as_input(self, factory: LinearFactory) -> None:
        """Freezes a projection whose output starts the residual stream."""
        float32_factory = factory.without_quantization(torch.float32)
        self._replace_layers(
            factory.create_linear(self.hidden_layer.weight, self.hidden_layer.bias),
            factory.create_output_linear(self.output_layer.weight, self.output_layer.bias),
            float32_factory.create_output_linear(self.residual_layer.weight, self.residual_layer.bias),
        )

    def freeze_as_output(self, factory: LinearFactory, norm: RMSNorm) -> None:
        """Freezes, in float32, a projection whose input is the residual stream normalized by `norm`."""
        float32_factory = factory.without_quantization(torch.float32)
        norm_weight = norm.pop_weight()

        def fold_norm(layer: Linear) -> FrozenLinear:
            return float32_factory.create_linear(float32_factory.rotate_basis(layer.weight * norm_weight), layer.bias)

        self._replace_layers(
            fold_norm(self.hidden_layer),
            float32_factory.create_linear(self.output_layer.weight, self.output_layer.bias),
            fold_norm(self.residual_layer),
        )

    def _replace_layers(self, hidden: FrozenLinear, output: FrozenLinear, residual: FrozenLinear) -> None:
        # torch refuses to assign anything but a module to a registered submodule's name.
        del self.hidden_layer, self.output_layer, self.residual_layer
        self.hidden_layer = hidden
        self.output_layer = output
        self.residual_layer = residual
