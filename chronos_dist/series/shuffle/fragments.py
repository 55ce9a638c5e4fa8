"""The shuffle format. A map task writes one fragment per series, and a shard is built from its series' fragments.

A fragment is one Arrow row that holds a series' keys and, as lists, the ticks and values that one task read for it.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.keys import index_series
from chronos_dist.series.labels import find_latest_rows
from chronos_dist.series.shuffle.listing import FROM_PLAN_COLUMN, Listing
from chronos_dist.storage.staging import ID_COLUMN

KEYS_COLUMN = "keys"
TICKS_COLUMN = "ticks"
LATEST_TICK_COLUMN = "latest"
VALUE_PREFIX = "values:"
LABEL_PREFIX = "labels:"


@dataclass(frozen=True)
class Rows:
    """Unordered rows in columnar form. Every array has shape [row]."""

    series_indices: Ints
    ticks: Ints
    values: dict[str, Floats]


@dataclass(frozen=True)
class Shard:
    """A set of series with all their rows, including series that occur only in the plan or the item table."""

    keys: pa.Table
    ids: Hashes
    sales: Rows
    plan: Rows | None
    labels: dict[str, pa.ChunkedArray]
    listing: Listing | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def attributes(self) -> dict[str, pa.ChunkedArray]:
        """The label and key columns by name."""
        return {**self.labels, **dict(zip(self.keys.column_names, self.keys.columns, strict=True))}

    def take(self, series_indices: Ints) -> "Shard":
        new_indices = np.full(len(self), -1)
        new_indices[series_indices] = np.arange(len(series_indices))
        return Shard(
            keys=self.keys.take(series_indices),
            ids=self.ids[series_indices],
            sales=_reindex_rows(self.sales, new_indices),
            plan=None if self.plan is None else _reindex_rows(self.plan, new_indices),
            labels={name: column.take(series_indices) for name, column in self.labels.items()},
            listing=None if self.listing is None else self.listing.take(series_indices),
        )

    def find_series_indices(self, keys: pa.Table) -> Ints:
        """Returns the series index of each row of `keys`, or -1 for a key that is not in the shard."""
        combined_keys = pa.concat_tables([self.keys, keys.rename_columns(self.keys.column_names)])
        codes, distinct_keys, _ = index_series(combined_keys)
        index_by_code = np.full(len(distinct_keys), -1)
        index_by_code[codes[: len(self)]] = np.arange(len(self))
        return np.asarray(index_by_code[codes[len(self) :]])


def to_fragments(
    keys: pa.Table, ticks: Ints, values: dict[str, Floats], labels: dict[str, pa.ChunkedArray]
) -> pa.RecordBatch:
    """Groups rows into one fragment per series, sorted by hash."""
    series_indices, series_keys, ids = index_series(keys)
    static_columns = {}
    if labels:
        latest_rows, latest_ticks = find_latest_rows(series_indices, ticks, len(ids))
        static_columns[LATEST_TICK_COLUMN] = latest_ticks
        for name, column in labels.items():
            static_columns[LABEL_PREFIX + name] = column.take(latest_rows).combine_chunks()
    offsets = pa.array(np.concatenate([[0], np.cumsum(np.bincount(series_indices, minlength=len(ids)))]), pa.int32())
    order = _argsort_in_place(series_indices)
    row_columns = {TICKS_COLUMN: ticks} | {VALUE_PREFIX + name: column for name, column in values.items()}
    list_columns = {name: pa.ListArray.from_arrays(offsets, column[order]) for name, column in row_columns.items()}
    return pa.record_batch({ID_COLUMN: ids, KEYS_COLUMN: to_key_struct(series_keys), **list_columns, **static_columns})


def to_key_struct(keys: pa.Table) -> pa.StructArray:
    return pa.StructArray.from_arrays([column.combine_chunks() for column in keys.columns], fields=keys.schema)


def from_fragments(sales: pa.Table, plan: pa.Table | None, listing_rows: pa.Table | None = None) -> Shard:
    """Builds a shard from fragments. Grouping is by key, so series whose hashes collide remain separate."""
    key_chunks = []
    for table in (sales, plan, listing_rows):
        if table is not None:
            key_chunks += table[KEYS_COLUMN].chunks
    key_structs = pa.chunked_array(key_chunks, sales[KEYS_COLUMN].type)
    series_indices, keys, ids = index_series(pa.table(key_structs.flatten(), names=key_structs.type.names))
    table_offsets = np.cumsum([len(sales), 0 if plan is None else len(plan)])
    sales_indices, plan_indices, listing_indices = np.split(series_indices, table_offsets)

    labels = {}
    if LATEST_TICK_COLUMN in sales.column_names:
        labels = _select_labels(sales, sales_indices, sales[LATEST_TICK_COLUMN].to_numpy(), len(ids))
    listing = None
    if listing_rows is not None:
        _fill_missing_labels(labels, listing_rows, listing_indices, len(ids))
        listing = Listing.from_rows(listing_rows, listing_indices, keys)
    sales_rows = _flatten_fragments(sales, sales_indices)
    plan_rows = None if plan is None else _flatten_fragments(plan, plan_indices)
    return Shard(keys, ids, sales_rows, plan_rows, labels, listing)


def _argsort_in_place(indices: Ints) -> Ints:
    """Overwrites `indices` with their stable argsort, and returns it. Both values and length must fit in 31 bits.

    Sorting with the row number packed into the low bits is several times as fast as np.argsort.
    """
    indices <<= 32
    indices |= np.arange(len(indices))
    indices.sort()
    return np.bitwise_and(indices, 2**32 - 1, out=indices)


def _reindex_rows(rows: Rows, new_indices: Ints) -> Rows:
    """Maps each row's series through `new_indices`, and drop the rows that map to -1."""
    row_indices = np.flatnonzero(new_indices[rows.series_indices] >= 0)
    values = {name: column[row_indices] for name, column in rows.values.items()}
    return Rows(new_indices[rows.series_indices[row_indices]], rows.ticks[row_indices], values)


def _fill_missing_labels(
    labels: dict[str, pa.ChunkedArray], listing_rows: pa.Table, series_indices: Ints, series_count: int
) -> None:
    """Fills the nulls in `labels` from the item table, or else from the plan."""
    for column_name in listing_rows.column_names:
        if not column_name.startswith(LABEL_PREFIX):
            continue
        priorities = 2 * listing_rows[column_name].is_valid().to_numpy() - listing_rows[FROM_PLAN_COLUMN].to_numpy()
        defaults = _select_labels(listing_rows.select([column_name]), series_indices, priorities, series_count)
        for name, default in defaults.items():
            labels[name] = pc.coalesce(labels.get(name, default), default)


def _select_labels(
    table: pa.Table, series_indices: Ints, priorities: Ints, series_count: int
) -> dict[str, pa.ChunkedArray]:
    """Returns the labels of each series' highest-priority row, or null for a series without rows."""
    row_indices, _ = find_latest_rows(series_indices, priorities, series_count)
    selection = pa.array(row_indices, mask=np.bincount(series_indices, minlength=series_count) == 0)
    label_columns = [name for name in table.column_names if name.startswith(LABEL_PREFIX)]
    return {name.removeprefix(LABEL_PREFIX): table[name].take(selection) for name in label_columns}


def _flatten_fragments(fragments: pa.Table, series_indices: Ints) -> Rows:
    value_columns = [name for name in fragments.column_names if name.startswith(VALUE_PREFIX)]
    values = {name.removeprefix(VALUE_PREFIX): pc.list_flatten(fragments[name]).to_numpy() for name in value_columns}
    lengths = pc.list_value_length(fragments[TICKS_COLUMN]).to_numpy()
    return Rows(np.repeat(series_indices, lengths), pc.list_flatten(fragments[TICKS_COLUMN]).to_numpy(), values)
