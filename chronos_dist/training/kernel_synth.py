"""KernelSynth: a synthetic series is one sample of a Gaussian process with a randomly composed kernel."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import linalg

from chronos_dist.series.batch import Floats

SERIES_LENGTH = 1024
MAX_KERNEL_COUNT = 5
SEASON_LENGTHS = (4, 6, 7, 10, 12, 14, 24, 26, 30, 40, 48, 52, 60, 96, 168, 336, 365, 672, 730)
# (kernel type, parameter)
KERNEL_BANK = (
    *(("periodic", season_length / SERIES_LENGTH) for season_length in SEASON_LENGTHS),
    *(("linear", sigma) for sigma in (0.0, 1.0, 10.0)),
    *(("rbf", length_scale) for length_scale in (0.1, 1.0, 10.0)),
    *(("rational", alpha) for alpha in (0.1, 1.0, 10.0)),
    *(("noise", variance) for variance in (0.1, 1.0)),
    ("constant", 1.0),
)
# Pairs of an index into the kernel bank, and whether that kernel is added to (or else multiplies) the preceding ones.
type KernelComposition = Sequence[tuple[int, bool]]


def sample_composition(rng: np.random.Generator) -> KernelComposition:
    kernel_count = rng.integers(1, MAX_KERNEL_COUNT + 1)
    kernel_indices = rng.integers(len(KERNEL_BANK), size=kernel_count)
    is_added = rng.random(kernel_count) < 0.5
    return list(zip(kernel_indices.tolist(), is_added.tolist(), strict=True))


def compute_covariance(composition: KernelComposition) -> Floats:
    first_index, _ = composition[0]
    covariance = _get_kernel_matrix(first_index).copy()
    for kernel_index, is_added in composition[1:]:
        if is_added:
            covariance += _get_kernel_matrix(kernel_index)
        else:
            covariance *= _get_kernel_matrix(kernel_index)
    return covariance


def sample_series(rng: np.random.Generator) -> Floats:
    """Samples one series. The pivoted Cholesky factorization stops at the covariance's rank, which is usually low."""
    covariance = compute_covariance(sample_composition(rng))
    tolerance = 1e-10 * covariance.diagonal().max()
    factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance.T, tol=tolerance, lower=1, overwrite_a=1)
    series = np.empty(SERIES_LENGTH)
    series[pivots - 1] = np.tril(factor[:, :rank]) @ rng.standard_normal(rank)
    return series


@cache
def _get_kernel_matrix(kernel_index: int) -> Floats:
    """Returns a kernel's covariance matrix. For a stationary kernel it is a Toeplitz view of the values by lag."""
    kernel_type, parameter = KERNEL_BANK[kernel_index]
    x = np.linspace(0, 1, SERIES_LENGTH)
    if kernel_type == "linear":
        return np.asarray(parameter**2 + np.outer(x, x))
    covariance_by_lag = {
        "periodic": np.exp(-2 * np.sin(np.pi * x / parameter) ** 2),
        "rbf": np.exp(-0.5 * (x / parameter) ** 2),
        "rational": (1 + x**2 / (2 * parameter)) ** -parameter,
        "noise": parameter * (x == 0),
        "constant": np.full(SERIES_LENGTH, parameter),
    }[kernel_type]
    mirrored = np.r_[covariance_by_lag[:0:-1], covariance_by_lag]
    return np.lib.stride_tricks.sliding_window_view(mirrored, SERIES_LENGTH)[::-1]
