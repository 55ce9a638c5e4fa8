"""Sums a shard's errors by step, segment and static attribute, for the tables `scores` and `breakdowns`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.evaluation.metrics import Errors, to_sums_table
from chronos_dist.limits import MAX_GROUPS
from chronos_dist.pipeline.stages import PreparedShard
from chronos_dist.series.batch import Ints
from chronos_dist.series.keys import encode_column
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.segments import DEMAND_TYPES, RATE_BANDS

OVERALL = "all"  # the dimension and the segment that contain every series


class Grouping(NamedTuple):
    dimension: str
    group_codes: Ints | int  # broadcasts to [series, target]
    segment_names: list[str | None]


def sum_errors(errors_by_model: dict[str, Errors], prepared: PreparedShard, window: Window) -> list[pa.Table]:
    groupings = _list_groupings(prepared, window)
    step_names = [str(step) for step in range(1, window.horizon + 1)]
    tables = []
    for model_name, errors in errors_by_model.items():
        tables.append(to_sums_table(errors.sum_by_step(), model=model_name, dimension="step", segment=step_names))
        for dimension, group_codes, segment_names in groupings:
            sums = errors.sum_by_group(group_codes, len(segment_names))
            tables.append(to_sums_table(sums, model=model_name, dimension=dimension, segment=segment_names))
    return tables


def check_group_count(attribute_name: str, group_count: int) -> None:
    if group_count > MAX_GROUPS:
        raise InputError(
            f"the static attribute '{attribute_name}' has over {MAX_GROUPS:,} values, too many to score separately. "
            "Remove it from input.static."
        )


def _list_groupings(prepared: PreparedShard, window: Window) -> list[Grouping]:
    segments = prepared.prepared_batch.segments
    groupings = [
        Grouping(OVERALL, 0, [OVERALL]),
        Grouping("demand", segments.demand_type, list(DEMAND_TYPES)),
        Grouping("rate", segments.rate_band, list(RATE_BANDS)),
    ]
    targets = window.layout.target
    if len(targets) > 1:
        groupings.append(Grouping("target", np.arange(len(targets)), list(targets)))
    for name in window.layout.static:
        if name in prepared.shard.labels:
            codes, values = encode_column(prepared.shard.labels[name].take(prepared.assembled.shard_indices))
            check_group_count(name, len(values))
            groupings.append(Grouping(f"static:{name}", codes[:, None], values.to_pylist()))
    return groupings
