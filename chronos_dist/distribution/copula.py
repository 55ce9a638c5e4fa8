"""Samples joint paths from marginal distributions with a Gaussian copula.

A series' normal score at each step is a sum of factors: one for the series, and one for its group at each level of a
hierarchy. Each factor has a separate autocovariance. A factor's draws are a slice of a fixed pool, selected by the
hash of the series or group, so every shard gets the same draws for a group.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from chronos_dist.distribution.quantiles import interpolate_at_positions
from chronos_dist.series.batch import Bools, Floats
from chronos_dist.series.hashing import Hashes, draw_uniform, mix_bits

PATH_COUNT = 512
POOL_CELL_COUNT = 2**20
CHUNK_CELL_COUNT = 2**17

# The normal score is discretized into bins, and each marginal is a lookup table with one value per bin.
BIN_COUNT = 33
BIN_WIDTH = 0.2
BIN_SCORES = (np.arange(BIN_COUNT) - BIN_COUNT // 2) * BIN_WIDTH
BIN_LEVELS = tuple(NormalDist().cdf(score) for score in BIN_SCORES)  # the quantile level of each bin
BIN_PROBABILITIES = np.diff([0, *(NormalDist().cdf(score + BIN_WIDTH / 2) for score in BIN_SCORES[:-1]), 1])
FRACTION_BITS = 8  # scores are 16-bit fixed-point numbers, in units of bins


@dataclass(frozen=True)
class Marginals:
    offsets: Floats  # [series, step, bin]: the quantile minus the mean

    @classmethod
    def from_quantiles(cls, quantiles: Floats) -> "Marginals":
        """`quantiles` is [series, step, bin], evaluated at the quantile level of each bin."""
        return cls(quantiles - (quantiles @ BIN_PROBABILITIES)[..., None])

    @property
    def slopes(self) -> Floats:
        """The covariance of each value with its normal score, as [series, step]."""
        return np.asarray(self.offsets @ (BIN_PROBABILITIES * BIN_SCORES))

    @property
    def variances(self) -> Floats:
        return np.asarray(self.offsets**2 @ BIN_PROBABILITIES)


class Copula:
    def __init__(self, covariances: Floats, seed: int) -> None:
        """`covariances` is [factor, lag], with the per-series factor first.

        Each factor's matrix is made positive semidefinite, and their sum is normalized to a correlation matrix.
        """
        steps = np.arange(covariances.shape[1])
        eigenvalues, eigenvectors = np.linalg.eigh(covariances[:, np.abs(steps[:, None] - steps)])
        matrix_roots = (eigenvectors * np.sqrt(eigenvalues.clip(min=0))[:, None]) @ eigenvectors.mT
        matrix_roots /= BIN_WIDTH * np.sqrt((matrix_roots**2).sum(axis=(0, 2)))[:, None]
        self._pools = [_draw_pool(root, seed, factor_index) for factor_index, root in enumerate(matrix_roots)]
        self._seed = np.uint64(seed % 2**64)

    def simulate_sums(self, marginals: Marginals, factor_ids: Sequence[Hashes], step_masks: Bools) -> Floats:
        """Returns [series, window, path]: offsets from the mean, summed over `step_masks` [series, window, step].

        `factor_ids` is [factor][series]: the hashes of the series, then those of their groups at each level.
        """
        series_count, step_count, _ = marginals.offsets.shape
        scales = np.abs(marginals.offsets).max(axis=(1, 2), initial=1e-300)[:, None, None]
        lookup_tables = (marginals.offsets / scales).astype(np.float32)
        step_weights = step_masks.astype(np.float32)
        pool_offsets = [
            mix_bits(ids ^ self._seed) % np.uint64(len(pool)) for ids, pool in zip(factor_ids, self._pools, strict=True)
        ]
        sums = np.empty((series_count, step_masks.shape[1], PATH_COUNT))
        chunk_size = max(1, CHUNK_CELL_COUNT // (step_count * PATH_COUNT))
        # The flat index of the central bin of each [series, step] in a chunk's lookup tables.
        center_indices = np.arange(BIN_COUNT // 2, chunk_size * step_count * BIN_COUNT, BIN_COUNT).reshape(
            -1, step_count, 1
        )
        center_indices = center_indices.astype(np.int16 if center_indices.size * BIN_COUNT < 2**15 else np.int32)

        def simulate_chunk(start_index: int) -> None:
            rows = slice(start_index, start_index + chunk_size)
            bins = self._pools[0][pool_offsets[0][rows]]
            for pool, offsets in zip(self._pools[1:], pool_offsets[1:], strict=True):
                bins += pool[offsets[rows]]
            bins += 2 ** (FRACTION_BITS - 1)  # so that the shift rounds to the nearest bin
            bins >>= FRACTION_BITS
            bins.clip(np.int16(-(BIN_COUNT // 2)), np.int16(BIN_COUNT // 2), out=bins)
            flat_indices = (bins + center_indices[: len(bins)]).astype(np.intp)
            sums[rows] = step_weights[rows] @ lookup_tables[rows].take(flat_indices, mode="wrap") * scales[rows]

        with ThreadPoolExecutor(pa.cpu_count()) as executor:  # Ray and Spark set this count to the worker's CPUs
            list(executor.map(simulate_chunk, range(0, series_count, chunk_size)))
        return sums


def compute_path_quantiles(paths: Floats, levels: Floats) -> Floats:
    """Returns the quantiles of `paths` [..., path] at `levels`, which broadcasts to [..., level]."""
    fractional_indices = np.clip(levels * PATH_COUNT - 0.5, 0, PATH_COUNT - 1)
    output_shape = (*paths.shape[:-1], fractional_indices.shape[-1])
    return interpolate_at_positions(np.sort(paths), np.broadcast_to(fractional_indices, output_shape))


def _draw_pool(matrix_root: Floats, seed: int, factor_index: int) -> NDArray[np.int16]:
    """Returns one factor's correlated normal scores as a sliding-window view [offset, step, path].

    The pool includes the negation of every draw, so its mean is 0 and sums over many series are unbiased.
    """
    step_count = len(matrix_root)
    draw_count = max(2 * PATH_COUNT, POOL_CELL_COUNT // max(step_count, 32))
    stream_ids = np.array([2 * factor_index, 2 * factor_index + 1], dtype=np.uint64)
    radii, angles = draw_uniform(seed, stream_ids, step_count, draw_count)
    normals = np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)  # the Box-Muller transform
    scores = np.rint(matrix_root @ normals * 2**FRACTION_BITS).astype(np.int16)
    return sliding_window_view(np.hstack([scores, -scores]), PATH_COUNT, axis=1).swapaxes(0, 1)
