"""The `new_items` section of a job."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, get_args

from pydantic import Field

from chronos_dist.config.field_types import ACCEPT_SCALAR, Text
from chronos_dist.errors import InputError
from chronos_dist.limits import MAX_NEW_ITEM_PERIODS

AnalogSource = Literal["predecessor", "launches", "last_year"]
ANALOG_SOURCES: tuple[AnalogSource, ...] = get_args(AnalogSource)
ANALOG_COUNT = 64  # analogs for each new series


@dataclass(frozen=True)
class ItemTableSettings:
    """A table with one row per series and the input's keys. The other settings name its columns and text format."""

    path: Text
    launch: Text | None = None
    end: Text | None = None
    predecessor: dict[Text, Text] = field(default_factory=dict)  # key -> column with the predecessor's value
    encoding: str = "utf-8"
    time_format: str | None = None


@dataclass(frozen=True)
class NewItemSettings:
    method: Literal["auto", "analogs", "lat-pfn"] = "auto"
    model: Text | None = None  # a LaT-PFN checkpoint
    items: ItemTableSettings | None = None
    where: Text | None = None  # for the item table and the plan; default: input.where
    match: Annotated[tuple[Text, ...] | None, ACCEPT_SCALAR] = None  # default: input.static
    sources: Annotated[tuple[AnalogSource, ...], ACCEPT_SCALAR] = ANALOG_SOURCES
    periods: Annotated[int, Field(ge=1, le=MAX_NEW_ITEM_PERIODS)] | None = None  # until only the main model is used

    def __post_init__(self) -> None:
        if self.method == "lat-pfn" and self.model is None:
            raise InputError("method lat-pfn needs a model, such as registry:NAME. Train one, or use method auto")
        if not self.sources:
            raise InputError(f"sources must list at least one of {', '.join(ANALOG_SOURCES)}")
