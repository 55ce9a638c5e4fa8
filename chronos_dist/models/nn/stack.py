"""Stacks of transformer blocks."""

from typing import Any

import torch
from torch import Tensor, nn

from chronos_dist.models.nn.attention import RelativePositionBias, SelfAttention, build_mask_bias
from chronos_dist.models.nn.frozen_linear import LinearFactory
from chronos_dist.models.nn.layers import FeedForward, LayerConfig, RMSNorm


class Stack(nn.Module):
    """Blocks of layers and a final norm. Layer M of block N has the state_dict prefix `block.N.layer.M`."""

    def __init__(self, layer_config: LayerConfig, blocks: list[list[nn.Module]]) -> None:
        super().__init__()
        self.block = nn.ModuleList(nn.ModuleDict({"layer": nn.ModuleList(layers)}) for layers in blocks)
        self.final_layer_norm = RMSNorm(layer_config)
        self.blocks: list[list[Any]] = blocks  # the same layers as `block`, in plain lists for iteration
        self.dtype = torch.float32  # of the matrix multiplications

    def freeze(self, factory: LinearFactory) -> None:
        self.dtype = factory.dtype
        for layers in self.blocks:
            for layer in layers:
                layer.freeze(factory)

    def add_position_bias(self, config: dict[str, Any], is_causal: bool) -> None:
        """Adds the stack's relative position bias to its first attention layer, where checkpoints store it."""
        self.blocks[0][0].projections.relative_attention_bias = RelativePositionBias(config, is_causal)

    def compute_position_bias(self, length: int) -> Tensor:
        """Returns the bias that all blocks share, as [1, head, query, key]."""
        bias: Tensor = self.blocks[0][0].projections.relative_attention_bias(length)
        return bias.to(self.dtype)


class T5Encoder(Stack):
    """The encoder of Chronos-T5 and Chronos-Bolt."""

    def __init__(self, config: dict[str, Any]) -> None:
        layer_config = LayerConfig.from_model_config(config)
        blocks: list[list[nn.Module]] = [
            [SelfAttention(layer_config, "SelfAttention"), FeedForward(layer_config, "DenseReluDense")]
            for _ in range(config["num_layers"])
        ]
        super().__init__(layer_config, blocks)
        self.add_position_bias(config, is_causal=False)

    def forward(self, x: Tensor, token_mask: Tensor) -> Tensor:
        bias = build_mask_bias(token_mask, self.compute_position_bias(x.shape[1]))
        for attention, feed_forward in self.blocks:
            x = feed_forward(attention(x, bias))
        return self.final_layer_norm(x).to(self.dtype)  # type: ignore[no-any-return]

    def fold_final_norm(self, decoder: Stack) -> None:
        """Folds the final norm's weight into the cross-attention of `decoder`. Call it before freezing either stack."""
        norm_weight = self.final_layer_norm.pop_weight()
        for _, cross_attention, _ in decoder.blocks:
            for linear in (cross_attention.projections.k, cross_attention.projections.v):
                linear.weight.data = linear.weight * norm_weight
