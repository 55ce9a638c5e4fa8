"""The `input` section of a job, with the short forms that it accepts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from chronos_dist.config.field_types import Text
from chronos_dist.errors import InputError, describe_value
from chronos_dist.series.layout import WEEKDAYS, Layout
from chronos_dist.series.preprocessing.covariates import load_holidays
from chronos_dist.series.time.frequency import parse_alias

LIST_SETTINGS = ("keys", "target", "known", "past", "static")


@dataclass(frozen=True, kw_only=True)
class InputSettings(Layout):
    path: Text
    version: Annotated[int, Field(ge=0)] | None = None
    future: Text | None = None
    encoding: str = "utf-8"


def _expand_short_forms(section: Any) -> Any:
    """Wraps single column names in lists, and abbreviates weekday names."""
    if not isinstance(section, Mapping):
        return section
    expanded = dict(section)
    for name in LIST_SETTINGS:
        if isinstance(section.get(name), str | int):
            expanded[name] = [section[name]]
    if isinstance(section.get("open"), list | tuple):
        expanded["open"] = [_parse_weekday(day) for day in section["open"]]
    return expanded


def _parse_weekday(day: object) -> str:
    weekday = str(day)[:3].lower()
    if weekday not in WEEKDAYS:
        raise InputError(f"open must list weekdays ({', '.join(WEEKDAYS)}) or name a column, not {describe_value(day)}")
    return weekday


def _check_freq_and_holidays(layout: Layout) -> Layout:
    if layout.freq is not None:
        parse_alias(layout.freq)
    if layout.holidays is not None:
        load_holidays(layout.holidays)
    return layout


CheckedLayout = Annotated[Layout, BeforeValidator(_expand_short_forms), AfterValidator(_check_freq_and_holidays)]
CheckedInput = Annotated[InputSettings, BeforeValidator(_expand_short_forms), AfterValidator(_check_freq_and_holidays)]
