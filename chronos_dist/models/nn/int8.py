"""Linear layers quantized to 8-bit integers, for x86 processors.

An RMS norm commutes with a rotation, so the residual stream is kept in a Hadamard basis that is folded into the
weights. In that basis a normalized token has no outlier channels, so one fixed scale quantizes every token. No
calibration is needed, and the rounding of one series is independent of the others in its batch.
"""

from functools import cache

import torch
from torch import Tensor

from chronos_dist.models.nn.frozen_linear import PREPACK_ROW_COUNT, FrozenFeedForward, FrozenLinear, LinearFactory

INPUT_SCALE = 4.5 / 127  # the quantization step of a normalized channel, which is approximately standard normal
INPUT_ZERO_POINT = 128  # oneDNN is fast on unsigned inputs only
ROUNDING_OFFSET = 2.0**23  # adding it to a small float32 leaves the nearest integer in the lowest mantissa bits
MAX_HADAMARD_SIZE = 256
MAX_STATIC_SCALE_D_MODEL = 256  # up to this d_model, a hidden unit's upper bound is tight enough to use as its range


class Int8FrozenLinear:
    """Multiplies uint8 inputs by a weight that is quantized with one scale per output channel."""

    def __init__(self, weight: Tensor, has_vnni: bool, input_zero_point: int, output_dtype: torch.dtype) -> None:
        scales = _compute_weight_scales(weight, has_vnni)
        quantized_weight = (weight / scales[:, None]).round_().to(torch.int8).contiguous()
        self._weight = torch.ops.onednn.qlinear_prepack(quantized_weight, [PREPACK_ROW_COUNT, weight.shape[1]])
        self._weight_scales = scales
        self._weight_zero_points = torch.zeros(len(scales), dtype=torch.int64)
        self._input_zero_point = input_zero_point
        self._output_dtype = output_dtype

    def __call__(self, x: Tensor, relu: bool = False) -> Tensor:
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            x,
            1.0,  # input scale, which is folded into the weight
            self._input_zero_point,
            self._weight,
            self._weight_scales,
            self._weight_zero_points,
            None,  # bias
            1.0,  # output scale
            0,  # output zero point
            self._output_dtype,
            "relu" if relu else "none",
            [],
            "",
        )
        return output


class HadamardLinearFactory(LinearFactory):
    """Creates float layers for a residual stream in a block-diagonal Hadamard basis."""

    def without_quantization(self, dtype: torch.dtype | None = None) -> LinearFactory:
        return HadamardLinearFactory(dtype or self.dtype)

    def rotate_basis(self, vectors: Tensor) -> Tensor:
        d_model = vectors.shape[-1]
        block_size = min(d_model & -d_model, MAX_HADAMARD_SIZE)  # the largest power of 2 that divides d_model
        return (vectors.reshape(-1, block_size) @ _get_hadamard_matrix(block_size)).view(vectors.shape)


class Int8LinearFactory(HadamardLinearFactory):
    """Quantizes the input projections and feed-forward layers. Attention and the other layers use `dtype`."""

    def __init__(self, dtype: torch.dtype, has_vnni: bool) -> None:
        super().__init__(dtype)
        self._has_vnni = has_vnni

    def apply_norm(self, x: Tensor, inverse_rms: Tensor) -> Tensor:
        offset = _get_constant_row(x.shape[-1], ROUNDING_OFFSET + INPUT_ZERO_POINT)
        shifted = torch.addcmul(offset, x, inverse_rms / INPUT_SCALE)
        return _extract_lowest_byte(shifted.clamp_(ROUNDING_OFFSET, ROUNDING_OFFSET + 255))

    def create_input_linear(self, weight: Tensor) -> FrozenLinear:
        scaled_weight = self.rotate_basis(weight).mul_(INPUT_SCALE)
        return Int8FrozenLinear(scaled_weight, self._has_vnni, INPUT_ZERO_POINT, self.dtype)

    def create_feed_forward(self, up_weight: Tensor, down_weight: Tensor) -> FrozenFeedForward:
        up_weight = self.rotate_basis(up_weight)
        down_weight = self.rotate_basis(down_weight.T).T
        if up_weight.shape[1] > MAX_STATIC_SCALE_D_MODEL:
            return self._create_dynamic_feed_forward(up_weight, down_weight)
        return self._create_static_feed_forward(up_weight, down_weight)

    def _create_static_feed_forward(self, up_weight: Tensor, down_weight: Tensor) -> FrozenFeedForward:
        """Quantizes the hidden activations with a fixed scale per unit. By Cauchy-Schwarz, no value is clipped."""
        unit_scales = up_weight.norm(dim=1).clamp(min=1e-20) * up_weight.shape[1] ** 0.5 / 255
        scaled_up_weight = up_weight * (INPUT_SCALE / unit_scales[:, None])
        up_projection = Int8FrozenLinear(scaled_up_weight, self._has_vnni, INPUT_ZERO_POINT, torch.uint8)
        down_projection = Int8FrozenLinear(down_weight * unit_scales, self._has_vnni, 0, torch.float32)
        return lambda x: down_projection(up_projection(x, relu=True))

    def _create_dynamic_feed_forward(self, up_weight: Tensor, down_weight: Tensor) -> FrozenFeedForward:
        """Quantizes the hidden activations with a scale per token, computed at run time."""
        up_projection = Int8FrozenLinear(up_weight * INPUT_SCALE, self._has_vnni, INPUT_ZERO_POINT, torch.float32)
        down_projection = Int8FrozenLinear(down_weight, self._has_vnni, 0, torch.float32)

        def apply_feed_forward(x: Tensor) -> Tensor:
            hidden = up_projection(x, relu=True)
            token_scales = hidden.amax(-1, keepdim=True).clamp_(min=1e-20) / 255
            offset = _get_constant_row(hidden.shape[-1], ROUNDING_OFFSET)
            torch.addcmul(offset, hidden, token_scales.reciprocal(), out=hidden)
            return down_projection(_extract_lowest_byte(hidden)).mul_(token_scales)

        return apply_feed_forward


def _compute_weight_scales(weight: Tensor, has_vnni: bool) -> Tensor:
    """Returns the smallest scale per output channel at which no integer product overflows."""
    limits = weight.abs().amax(1)
    if not has_vnni:
        # Without VNNI, the products of two adjacent weights with inputs of up to 255 are summed in 16 bits. Two
        # weights that sum to 127 before rounding sum to at most 128 after it, and 128 x 255 fits.
        pair_sums = weight + weight.roll(1, dims=1)
        limits = torch.maximum(limits, pair_sums.abs().amax(1))
    return limits.clamp(min=1e-30) / 127


def _extract_lowest_byte(shifted: Tensor) -> Tensor:
    return shifted.view(torch.int32).to(torch.uint8)  # a direct cast from float32 is six times as slow


@cache
def _get_constant_row(size: int, value: float) -> Tensor:
    """Expands a scalar, because torch vectorizes `addcmul` only if at most one operand is broadcast along the row."""
    return torch.full((size,), value)


@cache
def _get_hadamard_matrix(size: int) -> Tensor:
    """Returns an orthonormal Hadamard matrix. Random signs keep correlated channels from summing into one output."""
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1.0], [1.0, -1.0]]))
    signs = torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return signs * matrix / size**0.5  # type: ignore[no-any-return]
