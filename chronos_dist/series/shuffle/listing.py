"""Series metadata from the item table and the plan: launch period, end period and predecessor."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.series.batch import Bools, Ints
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.keys import describe_key
from chronos_dist.series.time.calendar import NEVER

LAUNCH_COLUMN = "launch"
END_COLUMN = "end"
PREDECESSOR_COLUMN = "predecessor"
FROM_PLAN_COLUMN = "planned"
NO_PREDECESSOR = np.uint64(0)


@dataclass(frozen=True)
class Listing:
    """The metadata of a shard's series. Every field has shape [series], and an unspecified period is NEVER."""

    launch_periods: Ints
    end_periods: Ints  # the last period on sale
    first_plan_periods: Ints
    predecessor_ids: Hashes

    @classmethod
    def from_rows(cls, rows: pa.Table, series_indices: Ints, keys: pa.Table) -> "Listing":
        """Combines the staged rows of the item table and the plan. `series_indices` maps them to rows of `keys`."""
        is_plan_row = rows[FROM_PLAN_COLUMN].to_numpy()
        is_item_row = ~is_plan_row
        duplicate_indices = np.flatnonzero(np.bincount(series_indices[is_item_row]) > 1)
        if len(duplicate_indices):
            duplicate_key = describe_key(keys, duplicate_indices[0])
            raise InputError(f"the item table lists {duplicate_key} twice. Keep one row for each series.")

        def find_earliest(column_name: str, row_mask: Bools) -> Ints:
            periods = np.full(len(keys), NEVER)
            np.minimum.at(periods, series_indices[row_mask], rows[column_name].to_numpy()[row_mask])
            return periods

        predecessor_ids = np.full(len(keys), NO_PREDECESSOR)
        predecessor_ids[series_indices[is_item_row]] = rows[PREDECESSOR_COLUMN].to_numpy()[is_item_row]
        return cls(
            launch_periods=find_earliest(LAUNCH_COLUMN, is_item_row),
            end_periods=find_earliest(END_COLUMN, is_item_row),
            first_plan_periods=find_earliest(LAUNCH_COLUMN, is_plan_row),
            predecessor_ids=predecessor_ids,
        )

    def take(self, indices: Ints) -> "Listing":
        return Listing(
            self.launch_periods[indices],
            self.end_periods[indices],
            self.first_plan_periods[indices],
            self.predecessor_ids[indices],
        )
