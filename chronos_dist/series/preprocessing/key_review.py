"""Data checks across series: groups that have stopped selling, and keys that differ only in case or whitespace."""

from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.location import Location

MAX_REPORTED = 5  # per key column
MIN_MISSED_SALES = 20  # slow movers have long gaps, so a group is inactive only after this many expected sales


def write_key_statistics(shard: Shard, window: Window, file: Location) -> None:
    """Writes a Parquet file with one row per series.

    Its columns are the keys (`key0`, `key1`, ...), the periods since the last sale (`idle_periods`), and the
    fraction of periods with a sale (`sale_rate`).
    """
    rows = shard.sales
    target = rows.values[window.layout.target[0]]
    ages = window.origin.period - window.calendar.to_periods(rows.ticks)
    is_sale = (target != 0) & ~np.isnan(target)
    is_sale &= (ages >= 0) & (ages < window.context)

    idle_periods = np.full(len(shard), window.context)
    np.minimum.at(idle_periods, rows.series_indices[is_sale], ages[is_sale])
    first_sale_ages = np.zeros(len(shard), dtype=np.int64)
    np.maximum.at(first_sale_ages, rows.series_indices[is_sale], ages[is_sale])
    sale_counts = np.bincount(rows.series_indices[is_sale], minlength=len(shard))
    sale_rates = np.minimum(1, np.maximum(sale_counts - 1, 0) / np.maximum(first_sale_ages - idle_periods, 1))

    keys = {f"key{index}": column for index, column in enumerate(shard.keys.columns)}
    with file.create() as stream:
        pq.write_table(pa.table({**keys, "idle_periods": idle_periods, "sale_rate": sale_rates}), stream)


def find_inactive_groups(statistics_directory: Location, window: Window) -> list[str]:
    """Returns a message for each key value, such as a store, whose series have all stopped selling."""
    if window.origin.is_per_series:
        return []
    tolerated_idle_periods = 1 if window.calendar.is_daily else 0
    messages = []
    for index, name in enumerate(window.layout.keys):
        sql = f"""
            select key{index}, min(idle_periods), count(*), count(*) over ()
            from key_statistics
            group by key{index}
            having min(idle_periods) > {tolerated_idle_periods}
                and min(idle_periods) * sum(sale_rate) >= {MIN_MISSED_SALES}
            order by sum(sale_rate) desc, key{index}
            limit {MAX_REPORTED}"""
        rows = _run_query(statistics_directory, sql)
        for key_value, idle_periods, series_count, _ in rows:
            last_sale_time = window.calendar.to_time(window.origin.period - idle_periods)
            messages.append(f"{name}={key_value!r} ({series_count:,} series) has sold nothing since {last_sale_time}")
        messages += _describe_omitted(rows, name)
    return messages


def find_similar_keys(statistics_directory: Location, key_schema: pa.Schema) -> list[str]:
    """Returns a message for each set of key values that differ only in case, whitespace or Unicode normalization."""
    messages = []
    for index, key_field in enumerate(key_schema):
        if key_field.type != pa.string():
            continue
        sql = rf"""
            select list(text order by text), count(*) over ()
            from (select distinct key{index} as text from key_statistics)
            group by lower(regexp_replace(nfc_normalize(text), '[\s\pZ]', '', 'g'))
            having count(*) > 1
            order by 1
            limit {MAX_REPORTED}"""
        rows = _run_query(statistics_directory, sql)
        for variants, _ in rows:
            messages.append(f"{key_field.name}: {' and '.join(map(repr, variants))}")
        messages += _describe_omitted(rows, key_field.name)
    return messages


def _run_query(statistics_directory: Location, sql: str) -> list[Any]:
    dataset = pyarrow.dataset.dataset(statistics_directory.path, filesystem=statistics_directory.filesystem)
    with duckdb.connect() as connection:
        connection.register("key_statistics", dataset)
        columns = connection.sql(sql).to_arrow_table().to_pydict()
    return list(zip(*columns.values(), strict=True))


def _describe_omitted(rows: list[Any], key_name: str) -> list[str]:
    """Returns a message for the rows beyond MAX_REPORTED, if any. The last column of `rows` is the total count."""
    total_count = rows[0][-1] if rows else 0
    if total_count <= MAX_REPORTED:
        return []
    return [f"and {total_count - MAX_REPORTED:,} more in {key_name}"]
