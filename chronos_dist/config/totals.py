"""The `totals` section of a job."""

import re
from dataclasses import dataclass
from typing import Annotated

from chronos_dist.config.field_types import ACCEPT_SCALAR, Count, Text
from chronos_dist.errors import InputError
from chronos_dist.limits import MAX_HIERARCHY_LEVELS, MAX_TOTAL_WINDOWS


def is_constant(value: str) -> bool:
    """Returns whether a `lead_time` or `service_level` is a number rather than a column name."""
    return bool(re.fullmatch(r"-?\d*\.?\d+", value))


@dataclass(frozen=True)
class TotalsSettings:
    windows: Annotated[tuple[Count, ...], ACCEPT_SCALAR] = ()  # default: the horizon
    levels: Annotated[tuple[Annotated[tuple[Text, ...], ACCEPT_SCALAR], ...], ACCEPT_SCALAR] = ()
    lead_time: Text | None = None  # a column, or one number of periods for all series
    service_level: Text | None = None  # a column, or one probability for all series

    def __post_init__(self) -> None:
        if len(self.windows) > MAX_TOTAL_WINDOWS or len(self.levels) > MAX_HIERARCHY_LEVELS:
            raise InputError(f"list at most {MAX_TOTAL_WINDOWS} windows and {MAX_HIERARCHY_LEVELS} levels")
        if len(set(self.windows)) < len(self.windows):
            raise InputError("a window is listed twice in windows; list each once")
        if len({frozenset(level) for level in self.levels}) < len(self.levels):
            raise InputError("a level is listed twice in levels; list each once")
        if (self.lead_time is None) != (self.service_level is None):
            raise InputError("lead_time and service_level each name a column or give a number; set both")

    @property
    def level_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for level in self.levels for name in level))

    @property
    def columns(self) -> tuple[str, ...]:
        """The distinct input columns that these settings name."""
        names = list(self.level_columns)
        for value in (self.lead_time, self.service_level):
            if value and not is_constant(value):
                names.append(value)
        return tuple(dict.fromkeys(names))
