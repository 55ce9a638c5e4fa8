"""Reads and validates the lead time and the service level of each series."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.config.totals import TotalsSettings, is_constant
from chronos_dist.errors import InputError
from chronos_dist.series.batch import Bools, Floats
from chronos_dist.series.keys import describe_key
from chronos_dist.series.preprocessing.assemble import AssembledShard
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.sources.number_text import parse_numbers

MAX_SERVICE_LEVEL = 0.999  # the simulated paths are too few for a higher one


@dataclass(frozen=True)
class LeadTimes:
    """One value per series of the batch; NaN where a series has none."""

    periods: Floats
    service_levels: Floats


def read_lead_times(settings: TotalsSettings, shard: Shard, assembled: AssembledShard) -> LeadTimes | None:
    if not (settings.lead_time and settings.service_level):
        return None
    horizon = assembled.is_closed.shape[1]
    periods = _read_values(settings.lead_time, shard, assembled)
    is_invalid = (periods % 1 > 0) | (periods < 0) | (periods > horizon)
    _require_valid(
        settings.lead_time,
        periods,
        is_invalid,
        f"a number of periods, an integer from 0 to the horizon, {horizon}",
        assembled,
    )

    service_levels = _read_values(settings.service_level, shard, assembled)
    is_invalid = (service_levels <= 0) | (service_levels > MAX_SERVICE_LEVEL)
    valid_range = f"fractions above 0 and up to {MAX_SERVICE_LEVEL}"
    _require_valid(settings.service_level, service_levels, is_invalid, valid_range, assembled)
    return LeadTimes(periods, service_levels)


def _read_values(setting: str, shard: Shard, assembled: AssembledShard) -> Floats:
    """`setting` is a column name, or one number for all series."""
    column = pa.repeat(setting, len(shard)) if is_constant(setting) else shard.labels[setting]
    text = pc.replace_substring(column.take(assembled.shard_indices), ",", ".")
    return np.asarray(parse_numbers(text, setting, "."), dtype=float)


def _require_valid(
    setting: str, values: Floats, is_invalid: Bools, valid_range: str, assembled: AssembledShard
) -> None:
    if not is_invalid.any():
        return
    if is_constant(setting):
        raise InputError(f"totals gives {setting} for all series, but takes {valid_range}. Correct it.")
    index = int(is_invalid.argmax())
    raise InputError(
        f"column '{setting}' holds {values[index]:g} for {describe_key(assembled.keys, index)}, but must hold "
        f"{valid_range}. Correct the column or the job."
    )
