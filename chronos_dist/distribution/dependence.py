"""Estimates the copula's covariances from a model's errors on a sample of series in earlier windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from chronos_dist.distribution.copula import Marginals
from chronos_dist.series.batch import Floats, Ints

MAX_ERROR_RATIO = 3  # the norm of a series' errors in one window is clipped to this multiple of its forecast spread
SPREAD_CAP_QUANTILE = 0.9  # a series with a larger spread is scaled down to the spread at this quantile

# These apply where the sample has no data.
DEFAULT_SERIES_COVARIANCE = 0.2
DEFAULT_GROUP_COVARIANCE = 0.02


@dataclass(frozen=True)
class Moments:
    """The second moments of one window's errors.

    Factor 0 pairs each series with itself. Every other factor pairs distinct series of the same group at one level.
    """

    products: Floats  # [factor, lag]: sums of products of errors
    normalizers: Floats  # [factor, lag]: the expected products at a correlation of 1
    overlap: Floats  # [level, level]: the weight of the pairs that share a group at both levels

    @classmethod
    def from_errors(cls, errors: Floats, marginals: Marginals, group_codes: Sequence[Ints]) -> "Moments":
        """`errors` is [series, step] with NaN where there is no actual, and `group_codes` is [level][series]."""
        is_observed = ~np.isnan(errors)
        slopes = np.where(is_observed, marginals.slopes, 0)
        variances = np.where(is_observed, marginals.variances, 0)
        errors = np.nan_to_num(errors)

        spreads = np.sqrt(variances.sum(axis=1, keepdims=True))
        spread_cap = np.quantile(spreads[spreads > 0], SPREAD_CAP_QUANTILE) if spreads.any() else 1.0
        weights = 1 / np.maximum(spreads, spread_cap)
        clip_ratios = np.linalg.norm(errors, axis=1, keepdims=True) / np.maximum(MAX_ERROR_RATIO * spreads, 1e-300)
        errors = errors / np.maximum(clip_ratios, 1) * weights
        slopes = slopes * weights

        products = _sum_factor_products(errors, group_codes)
        normalizers = _sum_factor_products(slopes, group_codes)
        normalizers[0, 0] = (variances * weights**2).sum()
        return cls(products, normalizers, _compute_overlap(slopes.sum(axis=1), group_codes))


def fit_factor_covariances(windows: Sequence[Moments], level_count: int, horizon: int) -> Floats:
    """Returns the covariances as [factor, lag]: the per-series factor first, then one factor per level."""
    estimates = np.full((1 + level_count, horizon), DEFAULT_GROUP_COVARIANCE)
    estimates[0] = DEFAULT_SERIES_COVARIANCE
    overlap_fractions = np.eye(level_count)
    windows = [moments for moments in windows if moments.products[0, 0] > 0]
    if windows:
        # Normalizing gives every window the same weight, regardless of the size of its errors.
        products = np.sum([moments.products / moments.products[0, 0] for moments in windows], axis=0)
        normalizers = np.sum([moments.normalizers / moments.normalizers[0, 0] for moments in windows], axis=0)
        np.divide(products, normalizers, out=estimates, where=normalizers > 1e-9)
        overlap = np.sum([moments.overlap / moments.normalizers[0, 0] for moments in windows], axis=0)
        level_weights = overlap.diagonal()[:, None]
        np.divide(overlap, level_weights, out=overlap_fractions, where=level_weights > 1e-9)
    estimates[0, 0] = 1
    if level_count:
        # Two series of one store may also share a department, so solve for the contribution of each level.
        estimates[1:] = np.linalg.pinv(overlap_fractions, 1e-3) @ estimates[1:]
    estimates[0] -= estimates[1:].sum(axis=0)
    return estimates


def _compute_overlap(series_weights: Floats, group_codes: Sequence[Ints]) -> Floats:
    """Returns [level, level]: the summed weight products of the pairs of series that share a group at both levels."""
    overlap = np.empty((len(group_codes), len(group_codes)))
    for i, row_codes in enumerate(group_codes):
        for j, column_codes in enumerate(group_codes):
            joint_codes = np.unique(row_codes * len(row_codes) + column_codes, return_inverse=True)[1]
            overlap[i, j] = (np.bincount(joint_codes, series_weights) ** 2).sum() - series_weights @ series_weights
    return overlap


def _sum_factor_products(values: Floats, group_codes: Sequence[Ints]) -> Floats:
    """Returns [factor, lag]: the lagged products of `values` [series, step], summed over each factor's pairs."""
    series_products = _sum_lagged_products(values)
    factor_products = [series_products]
    for codes in group_codes:
        group_totals = np.zeros_like(values)
        np.add.at(group_totals, codes, values)
        factor_products.append(_sum_lagged_products(group_totals) - series_products)
    return np.array(factor_products)


def _sum_lagged_products(values: Floats) -> Floats:
    products = values.T @ values
    return np.array([products.trace(lag) for lag in range(len(products))])
