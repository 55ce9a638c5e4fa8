"""Labels are the static attributes of a series. Their values come from the series' latest row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.series.batch import Ints


def read_labels(table: pa.Table, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
    """Returns the columns `names` of `table`, cast to strings."""
    try:
        return {name: table[name].cast(pa.string()) for name in names}
    except pa.ArrowException as error:
        raise InputError(f"input.static must name columns of scalar values ({get_first_line(error)}).") from None


def find_latest_rows(series_indices: Ints, ticks: Ints, series_count: int) -> tuple[Ints, Ints]:
    """Returns, for each series, the index of a row at its latest tick (0 if it has no row), and that tick."""
    latest_ticks = np.full(series_count, np.iinfo(np.int64).min)
    np.maximum.at(latest_ticks, series_indices, ticks)
    candidate_rows = np.flatnonzero(ticks == latest_ticks[series_indices])
    row_indices = np.zeros(series_count, dtype=np.int64)
    row_indices[series_indices[candidate_rows]] = candidate_rows
    return row_indices, latest_ticks
