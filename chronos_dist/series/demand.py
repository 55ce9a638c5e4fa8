"""Classifies histories: non-negative demand or signed, counts or continuous, short, or containing an outlier."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from chronos_dist.series.batch import Bools, Floats

AutoOrBool = Literal["auto"] | bool
SHORT_HISTORY_LENGTH = 28
# In observations, at any frequency. With fewer, Chronos forecasts several times the actual sales of new items.
MIN_MODEL_OBSERVATIONS = 8
OUTLIER_RATIO = 20
MIN_TYPICAL_COUNT = 5  # keeps an order of a few dozen units from being an outlier in a slow-moving series
INTEGER_TOLERANCE = 1e-9  # sums of fractions can differ from an integer by a rounding error


@dataclass(frozen=True)
class SeriesFlags:
    """The classification of a batch. Every field has shape [series, target]."""

    is_signed: Bools
    is_count: Bools
    is_short: Bools
    has_outlier: Bools


def classify_series(history: Floats, signed: AutoOrBool, counts: AutoOrBool) -> SeriesFlags:
    """Classifies `history`, which is [series, target, period] with NaN where masked.

    `signed` and `counts` set their flag for every series, unless they are "auto".
    """
    values = history.reshape(-1, history.shape[-1])
    observation_counts = np.count_nonzero(~np.isnan(values), axis=1)
    zero_filled = np.nan_to_num(values)
    is_integer = np.abs(zero_filled - np.rint(zero_filled)).max(axis=1) < INTEGER_TOLERANCE
    is_signed = np.full(len(values), signed is True)
    if signed == "auto":
        negative_indices = np.flatnonzero(zero_filled.min(axis=1) < 0)
        is_signed[negative_indices] = _detect_signed(values[negative_indices], is_integer[negative_indices])
    is_count = is_integer & ~is_signed if counts == "auto" else np.full(len(values), counts)
    is_short = observation_counts < SHORT_HISTORY_LENGTH
    has_outlier = _detect_outliers(zero_filled, is_count)
    return SeriesFlags(*(flag.reshape(history.shape[:2]) for flag in (is_signed, is_count, is_short, has_outlier)))


def _detect_signed(values: Floats, is_integer: Bools) -> Bools:
    """Returns which rows of `values` [series, period] are signed, as opposed to demand with occasional returns.

    Returns and write-offs are rare jumps in right-skewed sales. A signed series is often negative, crosses zero
    gradually (a temperature in winter), or is negative in the lower tail of a symmetric distribution (a net flow).
    """
    is_observed = ~np.isnan(values)
    is_negative = values < 0
    observation_counts = is_observed.sum(axis=1)
    negative_counts = is_negative.sum(axis=1)
    centered = values - np.nanmean(values, axis=1, keepdims=True)
    deviations = np.nanstd(values, axis=1, keepdims=True)
    deviations = np.maximum(deviations, 1e-300)
    z_scores = np.nan_to_num(centered / deviations)
    skewness = (z_scores**3).sum(axis=1) / observation_counts

    is_neighbor = np.zeros_like(is_negative)  # non-negative observations that are adjacent to a negative one
    is_neighbor[:, 1:] |= is_negative[:, :-1]
    is_neighbor[:, :-1] |= is_negative[:, 1:]
    is_neighbor &= is_observed & ~is_negative
    neighbor_z_score = (z_scores * is_neighbor).sum(axis=1) / np.maximum(is_neighbor.sum(axis=1), 1)
    negative_z_score = (z_scores * is_negative).sum(axis=1) / negative_counts

    has_several_negatives = negative_counts >= 4
    is_often_negative = has_several_negatives & (negative_counts > 0.1 * observation_counts)
    is_gradual = (neighbor_z_score < -0.8) & (neighbor_z_score < 0.5 * negative_z_score) & (skewness < 0.75)
    is_symmetric = (np.abs(skewness) < 0.5) & (z_scores.min(axis=1) > -4.5)
    is_continuous = ~is_integer & ((values == 0).sum(axis=1) <= negative_counts)
    has_negative_tail = is_symmetric & is_continuous & has_several_negatives
    is_long = observation_counts >= SHORT_HISTORY_LENGTH
    return np.asarray(is_often_negative | (is_long & (is_gradual | has_negative_tail)))


def _detect_outliers(values: Floats, is_count: Bools) -> Bools:
    """Returns which rows have a magnitude above OUTLIER_RATIO times their third largest.

    The third largest is the reference because a cancelled order appears twice, once with each sign.
    """
    if values.shape[1] < 3:
        return np.zeros(len(values), dtype=bool)
    largest_three = np.partition(np.abs(values), -3, axis=1)[:, -3:]
    reference = np.maximum(largest_three[:, 0], np.where(is_count, MIN_TYPICAL_COUNT, 0))
    return np.asarray((reference > 0) & (largest_three.max(axis=1) > OUTLIER_RATIO * reference))
