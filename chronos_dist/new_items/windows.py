"""Analog windows: slices of the histories of earlier series, with a bounded number per group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.shuffle.fragments import KEYS_COLUMN, to_key_struct

MAX_WINDOWS_PER_GROUP = 512  # applies per source, and separately to complete and incomplete windows
VECTOR_FIELDS = ("ids", "source", "start")
TENSOR_FIELDS = ("groups", "values")
ARRAY_FIELDS = VECTOR_FIELDS + TENSOR_FIELDS


@dataclass(frozen=True)
class AnalogWindows:
    keys: pa.Table  # the keys of the series that each window comes from
    ids: Hashes  # [window]
    source: Ints  # [window]: an index into the analog sources
    start: Ints  # [window]: the period of the first value
    groups: Hashes  # [window, depth]; a predecessor's group is its series id at every depth
    values: Floats  # [window, target, period]

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, indices: Ints) -> AnalogWindows:
        arrays = {name: getattr(self, name)[indices] for name in ARRAY_FIELDS}
        return AnalogWindows(self.keys.take(indices), **arrays)

    @classmethod
    def concatenate(cls, parts: Sequence[AnalogWindows]) -> AnalogWindows:
        arrays = {}
        for name in ARRAY_FIELDS:
            arrays[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(pa.concat_tables(part.keys for part in parts), **arrays)

    def select_latest(self, group_ids: Hashes | None, last_complete_start: int) -> Ints:
        """Returns the indices of the most recent windows of each of `group_ids`, or of every group if it is None.

        A window is incomplete if it starts after `last_complete_start`. Ties are broken by series hash, so the
        selection doesn't depend on the sharding.
        """
        is_selected = np.zeros(len(self), dtype=bool)
        is_incomplete = self.start > last_complete_start
        indices = np.arange(len(self))
        for groups in self.groups.T:
            order = np.lexsort((self.ids, -self.start, is_incomplete, self.source, groups))
            partition_keys = np.stack([key[order].astype(np.uint64) for key in (groups, self.source, is_incomplete)])
            is_partition_start = np.ones(len(self), dtype=bool)
            is_partition_start[1:] = (partition_keys[:, 1:] != partition_keys[:, :-1]).any(axis=0)
            ranks = indices - np.maximum.accumulate(indices * is_partition_start)
            recent_indices = order[ranks < MAX_WINDOWS_PER_GROUP]
            if group_ids is not None:
                recent_indices = recent_indices[np.isin(groups[recent_indices], group_ids)]
            is_selected[recent_indices] = True
        return np.flatnonzero(is_selected)

    def to_table(self) -> pa.Table:
        """Serializes to Arrow. There must be at least one window, because Arrow rejects an empty tensor array."""
        columns = {KEYS_COLUMN: to_key_struct(self.keys)}
        for name in VECTOR_FIELDS:
            columns[name] = getattr(self, name)
        for name in TENSOR_FIELDS:
            columns[name] = pa.FixedShapeTensorArray.from_numpy_ndarray(getattr(self, name))
        return pa.table(columns)

    @classmethod
    def from_table(cls, table: pa.Table) -> AnalogWindows:
        vectors = {name: table[name].to_numpy() for name in VECTOR_FIELDS}
        tensors = {name: table[name].combine_chunks().to_numpy_ndarray() for name in TENSOR_FIELDS}
        return cls(pa.Table.from_struct_array(table[KEYS_COLUMN]), **vectors, **tensors)
