"""Imputation and seasonal operations on arrays in which NaN marks a masked period."""

import numpy as np

from chronos_dist.series.batch import Floats, Ints


def forward_fill(values: Floats) -> Floats:
    """Replaces each NaN with the previous observation along the last axis. Leading NaNs remain."""
    source_indices = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(values.shape[-1])), axis=-1)
    return np.take_along_axis(values, source_indices, axis=-1)


def fill_by_season(values: Floats, season: int) -> Floats:
    """Fills `values` [series, period] from the previous observation at the same seasonal phase, then forward fill."""
    padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
    by_phase = forward_fill(padded.reshape(len(values), -1, season).swapaxes(1, 2))
    return forward_fill(by_phase.swapaxes(1, 2).reshape(len(values), -1)[:, -values.shape[1] :])


def gather_columns(values: Floats, column_indices: Ints) -> Floats:
    """Gathers `column_indices` along the last axis, with NaN for an index that is negative or too large."""
    is_in_bounds = (column_indices >= 0) & (column_indices < values.shape[-1])
    gathered = np.take_along_axis(values, np.where(is_in_bounds, column_indices, 0), axis=-1)
    return np.where(is_in_bounds, gathered, np.nan)


def repeat_season(filled: Floats, last_indices: Ints, season: int, horizon: int) -> Floats:
    """Returns [series, step]: the season that ends at each row's column `last_indices`, repeated over `horizon`.

    A history that is shorter than `season` repeats its last value.
    """
    repeated = gather_columns(filled, last_indices[:, None] - season + 1 + np.arange(horizon) % season)
    return np.where(np.isnan(repeated[:, :1]), gather_columns(filled, last_indices[:, None]), repeated)


def compute_seasonal_differences(values: Floats, lengths: Ints, season: int) -> Floats:
    """Difference `values` [series, period] at lag `season`, or at lag 1 where a history is shorter than `season`."""
    differences = np.full_like(values, np.nan)
    for lag, row_mask in ((season, lengths >= season), (1, lengths < season)):
        differences[row_mask, lag:] = values[row_mask, lag:] - values[row_mask, :-lag]
    return differences


def compute_observed_mean(values: Floats) -> Floats:
    """Returns the mean along the last axis, ignoring NaN. Unlike np.nanmean, it doesn't warn on an all-NaN row."""
    observation_counts = np.count_nonzero(~np.isnan(values), axis=-1)
    sums = np.nansum(values, axis=-1)
    divisors = np.where(observation_counts > 0, observation_counts, np.nan)
    return np.asarray(sums / divisors)
