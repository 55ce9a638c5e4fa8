"""Generated sales tables in Delta, with realistic file layouts."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake

STORE_COUNT = 50


def write_catalog(
    directory: Path, series_count: int, day_count: int, files_per_day: int = 1, has_dominant_store: bool = False
) -> Path:
    """Writes a table with shuffled keys. `files_per_day=0` writes one file. A dominant store has 90% of the series."""
    directory.mkdir()
    daily_tables = _generate_daily_tables(series_count, day_count, has_dominant_store)
    if files_per_day == 0:
        pq.write_table(pa.concat_tables(daily_tables), directory / "all.parquet")
    else:
        rows_per_file = math.ceil(series_count / files_per_day)
        for day_index, table in enumerate(daily_tables):
            for file_index, batch in enumerate(table.to_batches(rows_per_file)):
                pq.write_table(pa.table(batch), directory / f"{day_index:05}-{file_index}.parquet")
    convert_to_deltalake(str(directory))
    return directory


def _generate_daily_tables(series_count: int, day_count: int, has_dominant_store: bool) -> Iterator[pa.Table]:
    rng = np.random.default_rng(0)
    series_ids = np.arange(series_count)
    stores = (series_ids % STORE_COUNT).astype(np.int32)
    if has_dominant_store:
        stores[series_ids % 10 > 0] = 0
    item_ids = series_ids if has_dominant_store else series_ids // STORE_COUNT
    items = pa.array([f"SKU{item_id:07}" for item_id in item_ids])
    levels = rng.lognormal(0.5, 1, series_count)
    for day_index in range(day_count):
        order = rng.permutation(series_count)
        date = np.datetime64("2024-12-31") - np.timedelta64(day_count - 1 - day_index, "D")
        units = rng.poisson(levels[order] * (1 + 0.3 * np.sin(day_index * 2 * np.pi / 7))).astype(np.int32)
        yield pa.table(
            {"store": stores[order], "item": items.take(order), "date": np.full(series_count, date), "units": units}
        )
