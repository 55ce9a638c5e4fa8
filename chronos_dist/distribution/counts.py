"""A parametric forecast for demand series whose history is too short for Chronos."""

from collections.abc import Sequence

import numpy as np

from chronos_dist.series.batch import Bools, Floats

COUNT_MODEL_NAME = "negative-binomial"
CONTINUOUS_MODEL_NAME = "gamma"
PRIOR_WEIGHT = 4  # pseudo-observations with dispersion 1: a geometric distribution, which fits new items well


def forecast_counts(history: Floats, is_count: Bools, levels: Sequence[float]) -> tuple[Floats, Floats]:
    """Returns the quantiles [series, level] and means [series] of a distribution fitted to `history` [series, period].

    The distribution is negative binomial where `is_count` is true, and gamma elsewhere.
    """
    from scipy import special  # slow to import, and most calls of `predict` don't need it

    degrees_of_freedom = np.count_nonzero(~np.isnan(history), axis=1) - 1
    mean = np.nanmean(history, axis=1)
    scale = np.where(mean > 0, mean, 1.0)
    sum_of_squares = np.nansum(((history - mean[:, None]) / scale[:, None]) ** 2, axis=1)
    relative_variance = sum_of_squares / np.maximum(degrees_of_freedom, 1)
    sample_dispersion = np.maximum(relative_variance - is_count / scale, 0)  # counts exclude the Poisson variance
    dispersion = (degrees_of_freedom * sample_dispersion + PRIOR_WEIGHT) / (degrees_of_freedom + PRIOR_WEIGHT)
    shape = (1 / dispersion)[:, None]
    success_probability = (1 / (1 + dispersion * scale))[:, None]
    probabilities = np.array(levels)

    # Bisect for the smallest count whose CDF reaches each level. Markov's inequality gives the upper bound.
    upper = np.ceil(scale[:, None] / (1 - probabilities))
    lower = np.full_like(upper, -1.0)
    for _ in range(min(64, int(np.log2(upper.max() + 1)) + 1)):
        midpoint = np.ceil((lower + upper) / 2)
        is_reached = special.betainc(shape, midpoint + 1, success_probability) >= probabilities
        lower = np.where(is_reached, lower, midpoint)
        upper = np.where(is_reached, midpoint, upper)

    gamma_quantiles = special.gammaincinv(shape, probabilities) * (dispersion * scale)[:, None]
    return np.where(is_count[:, None], upper, gamma_quantiles) * (mean > 0)[:, None], mean
