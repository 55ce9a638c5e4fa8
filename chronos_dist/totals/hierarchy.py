"""The hierarchy of groups over which totals are summed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.series.batch import Ints
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.keys import index_series
from chronos_dist.series.shuffle.fragments import Shard

SERIES_LEVEL = "series"  # the level of individual series
GRAND_TOTAL_LEVEL = "all"  # the level without grouping columns


@dataclass(frozen=True)
class Groups:
    """The groups of one level."""

    codes: Ints  # [member]: the index of each member's group
    rows: pa.Table  # one row per group, in the hierarchy's schema
    ids: Hashes  # [group]


@dataclass(frozen=True)
class Hierarchy:
    columns: pa.Schema  # the keys, then the other columns that the levels group by
    output_names: tuple[str, ...]  # the name of each of `columns` in the output
    levels: tuple[tuple[str, ...], ...]
    targets: tuple[str, ...]

    @property
    def schema(self) -> pa.Schema:
        """The columns that identify a series or a group in the output."""
        fields = list(zip(self.output_names, self.columns.types, strict=True))
        if len(self.targets) > 1:
            fields.append(("target", pa.string()))
        fields.append(("level", pa.string()))
        return pa.schema(fields)

    def build_members(self, shard: Shard, series_indices: Ints) -> pa.Table:
        """Returns one row for each target of each selected series, in `schema`."""
        attributes = shard.attributes
        row_indices = series_indices.repeat(len(self.targets))
        columns = [attributes[column.name].take(row_indices).cast(column.type) for column in self.columns]
        if len(self.targets) > 1:
            target_indices = np.tile(np.arange(len(self.targets)), len(series_indices))
            columns.append(pa.array(self.targets).take(target_indices))
        columns.append(pa.repeat(SERIES_LEVEL, len(row_indices)))
        return pa.table(columns, self.schema)

    def build_groups(self, members: pa.Table) -> list[Groups]:
        """Groups `members` at each level. A group's row is null in the columns that it sums over."""
        return [self._group_by_level(members, level) for level in self.levels]

    def _group_by_level(self, members: pa.Table, level: tuple[str, ...]) -> Groups:
        grouping_names = [self.output_names[self.columns.get_field_index(name)] for name in level]
        columns = []
        for name, column in zip(members.column_names[:-1], members.columns[:-1], strict=True):
            is_summed_over = name in self.output_names and name not in grouping_names
            columns.append(pa.nulls(len(members), column.type) if is_summed_over else column)
        columns.append(pa.repeat(",".join(grouping_names) or GRAND_TOTAL_LEVEL, len(members)))
        return Groups(*index_series(pa.table(columns, self.schema)))
