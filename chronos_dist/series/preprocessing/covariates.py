"""Converts categorical covariates and public holidays into numeric covariates."""

from typing import Any

import numpy as np

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.time.calendar import Calendar


def encode_categories(codes: Floats, target: Floats) -> Floats:
    """Target-encodes `codes` per series, smoothed with one pseudo-observation at the series' mean.

    `codes` is [series, period + step] and `target` is [series, period], so no target after the origin leaks.
    """
    has_code = ~np.isnan(codes)
    series_indices = np.nonzero(has_code)[0]
    category_indices = np.unique(codes[has_code], return_inverse=True)[1]
    category_count = category_indices.max(initial=0) + 1
    group_indices = np.unique(series_indices * category_count + category_indices, return_inverse=True)[1]

    horizon = codes.shape[1] - target.shape[1]
    target_values = np.pad(target, ((0, 0), (0, horizon)), constant_values=np.nan)[has_code]
    group_sums = np.bincount(group_indices, np.nan_to_num(target_values))
    group_counts = np.bincount(group_indices, ~np.isnan(target_values))
    series_means = np.nanmean(target, axis=1)
    encoded = np.full_like(codes, np.nan)
    encoded[has_code] = (group_sums[group_indices] + series_means[series_indices]) / (group_counts[group_indices] + 1)
    return encoded


def load_holidays(region_code: str, years: range | None = None) -> Any:
    """Returns the public holidays of `region_code`, an ISO 3166 country or subdivision code."""
    import holidays  # slow to import: it loads hundreds of countries

    country, _, subdivision = region_code.upper().partition("-")
    try:
        return holidays.country_holidays(country, subdiv=subdivision or None, years=years)
    except NotImplementedError:
        raise InputError(
            f"no holidays are known for '{region_code}'; use an ISO 3166 code such as DE or DE-BY"
        ) from None


def count_holidays(region_code: str, calendar: Calendar, periods: Ints) -> Floats:
    """Returns the number of public holidays in each of `periods`."""
    first_days, last_days = calendar.get_day_bounds(periods)
    date_bounds = np.array([first_days.min(), last_days.max()]).astype("datetime64[D]")
    first_year, last_year = date_bounds.astype("datetime64[Y]").view(np.int64) + 1970
    holiday_dates = load_holidays(region_code, range(max(1, first_year), min(9999, last_year) + 1))
    holiday_days = np.array(sorted(holiday_dates), dtype="datetime64[D]").view(np.int64)
    counts = np.searchsorted(holiday_days, last_days, side="right") - np.searchsorted(holiday_days, first_days)
    return np.asarray(counts, dtype=np.float64)
