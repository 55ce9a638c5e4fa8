"""Attention layers, key masks and T5's relative position bias."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from chronos_dist.models.nn.frozen_linear import FrozenLinear, LinearFactory
from chronos_dist.models.nn.layers import LayerConfig, RMSNorm, create_linear

MASKED_LOGIT = -1e30  # finite, so that a fully masked row produces no NaN
MAX_SHORT_KEY_LENGTH = 64


def compute_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Computes unscaled dot-product attention on tensors of shape [batch, head, token, head_dim]."""
    if bias is not None:
        bias = bias.to(query.dtype)
    has_short_keys = key.shape[-2] <= MAX_SHORT_KEY_LENGTH
    if not query.is_cpu or (query.dtype == torch.float32 and not has_short_keys):
        return functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)

    # In the remaining CPU cases the fused kernel is several times slower.
    if has_short_keys and query.shape[-2] > 8:
        # The scores are transposed, because a softmax along a short last axis is slow too.
        scores = key.contiguous() @ query.contiguous().mT
        if bias is not None:
            scores.add_(bias.mT.contiguous())
        return scores.softmax(-2).mT @ value
    scores = query @ (key if key.mT.is_contiguous() else key.contiguous()).mT
    if bias is not None:
        scores.add_(bias)
    return scores.softmax(-1) @ value


def build_mask_bias(key_mask: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """Returns `bias` plus an additive mask for the keys where `key_mask` [batch, token] is False, if there are any."""
    if key_mask.all():
        return bias
    mask_bias = torch.where(key_mask, 0.0, MASKED_LOGIT)[:, None, None]
    return mask_bias if bias is None else bias + mask_bias.to(bias.dtype)


class AttentionProjections(nn.Module):
    """The query, key, value and output matrices. A string such as "qkv" selects matrices by their names."""

    def __init__(self, layer_config: LayerConfig) -> None:
        super().__init__()
        inner_dim = layer_config.head_count * layer_config.head_dim
        self.q = create_linear(layer_config.d_model, inner_dim)
        self.k = create_linear(layer_config.d_model, inner_dim)
        self.v = create_linear(layer_config.d_model, inner_dim)
        self.o = create_linear(inner_dim, layer_config.d_model)
        self.head_count = layer_config.head_count
        self._fused_linears: dict[str, FrozenLinear] = {}

    def project_input(self, x: Tensor, matrix_names: str) -> Tensor:
        """Maps [batch, token, d_model] to [matrix, batch, head, token, head_dim]."""
        if self._fused_linears:
            projected = self._fused_linears[matrix_names](x)
        else:
            projected = functional.linear(x, self._concatenate_weights(matrix_names))
        return projected.unflatten(-1, (len(matrix_names), self.head_count, -1)).permute(2, 0, 3, 1, 4)  # type: ignore[no-any-return]

    def project_output(self, attended: Tensor) -> Tensor:
        """Maps [batch, head, token, head_dim] to [batch, token, d_model]."""
        return self.o(attended.transpose(1, 2).flatten(2))  # type: ignore[no-any-return]

    def freeze(self, factory: LinearFactory, norm: RMSNorm, input_names: str, memory_names: str = "") -> None:
        """Fuses the matrices `input_names`, which follow `norm`, and `memory_names`, which follow the encoder."""
        input_weight = self._concatenate_weights(input_names).mul_(norm.pop_weight(factory))
        self._fused_linears = {input_names: factory.create_input_linear(input_weight)}
        if memory_names:
            memory_weight = factory.rotate_basis(self._concatenate_weights(memory_names))
            self._fused_linears[memory_names] = factory.create_linear(memory_weight)
        output_linear = factory.create_output_linear(self.o.weight)
        del self.q, self.k, self.v, self.o
        self.o = output_linear

    def _concatenate_weights(self, matrix_names: str) -> Tensor:
        return torch.cat([getattr(self, name).weight for name in matrix_names])


class AttentionLayer(nn.Module):
    """A norm and attention projections. `module_name` is the projections' state_dict key, which varies by family."""

    def __init__(self, layer_config: LayerConfig, module_name: str) -> None:
        super().__init__()
        self.layer_norm = RMSNorm(layer_config)
        self.add_module(module_name, AttentionProjections(layer_config))
        self._module_name = module_name

    @property
    def projections(self) -> AttentionProjections:
        return self._modules[self._module_name]  # type: ignore[return-value]


class SelfAttention(AttentionLayer):
    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        query, key, value = self.projections.project_input(self.layer_norm(x), "qkv")
        return x + self.projections.project_output(compute_attention(query, key, value, bias))

    def freeze(self, factory: LinearFactory) -> None:
        self.projections.freeze(factory, self.layer_norm, "qkv")


class SingleTokenAttention(SelfAttention):
    """Self-attention with a fast path for sequences of one token, where it reduces to the matrix W_o W_v."""

    _value_output_linear: FrozenLinear | None = None

    def forward_single_token(self, x: Tensor) -> Tensor:
        normalized = self.layer_norm(x)
        if self._value_output_linear is not None:
            return x + self._value_output_linear(normalized)
        return x + self.projections.o(self.projections.v(normalized))  # type: ignore[no-any-return]

    def freeze(self, factory: LinearFactory) -> None:
        output_weight = factory.rotate_basis(self.projections.o.weight.T).T
        fused_weight = output_weight @ self.projections.v.weight * self.layer_norm.weight
        self._value_output_linear = factory.create_input_linear(fused_weight)
        super().freeze(factory)


class CrossAttention(AttentionLayer):
    def __init__(self, layer_config: LayerConfig) -> None:
        super().__init__(layer_config, "EncDecAttention")

    def project_memory(self, encoder_output: Tensor) -> Tensor:
        """Returns the keys and values, as [2, batch, head, token, head_dim]."""
        return self.projections.project_input(encoder_output, "kv")

    def forward(self, x: Tensor, memory: Tensor | tuple[Tensor, Tensor], bias: Tensor | None) -> Tensor:
        """Attends to `memory`. Axis 1 of `x` holds independent queries: steps, or a series' sample paths."""
        query = self.projections.project_input(self.layer_norm(x), "q")[0]
        return x + self.projections.project_output(compute_attention(query, memory[0], memory[1], bias))

    def freeze(self, factory: LinearFactory) -> None:
        self.projections.freeze(factory, self.layer_norm, "q", "kv")


class RelativePositionBias(nn.Module):
    """T5's learned attention bias, with one bucket per short distance and logarithmic buckets for long distances."""

    def __init__(self, config: dict[str, Any], is_causal: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(config.get("relative_attention_num_buckets", 32), config["num_heads"]))
        self._max_distance = config.get("relative_attention_max_distance", 128)
        self._is_causal = is_causal

    def forward(self, length: int) -> Tensor:
        """Returns the bias of a sequence of `length` tokens, as [1, head, query, key]."""
        offsets = torch.arange(1 - length, length, device=self.weight.device)  # key position minus query position
        distances = offsets.abs()
        bucket_count = len(self.weight) if self._is_causal else len(self.weight) // 2  # per direction
        exact_count = bucket_count // 2
        log_distances = torch.log(distances.clamp(min=1).float() / exact_count)
        log_positions = log_distances / math.log(self._max_distance / exact_count) * (bucket_count - exact_count)
        log_buckets = (exact_count + log_positions.long()).clamp(max=bucket_count - 1)
        buckets = torch.where(distances < exact_count, distances, log_buckets)
        if self._is_causal:
            bias_by_offset = self.weight[buckets].masked_fill(offsets[:, None] > 0, MASKED_LOGIT)
        else:
            bias_by_offset = self.weight[buckets + bucket_count * (offsets > 0)]
        return bias_by_offset.T.contiguous().unfold(1, length, 1).flip(1)[None]
