"""The `train` section of a job."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from chronos_dist.config.field_types import Count, Text
from chronos_dist.config.input import CheckedInput
from chronos_dist.config.new_items import ANALOG_COUNT
from chronos_dist.errors import InputError
from chronos_dist.limits import MAX_NEW_ITEM_PERIODS
from chronos_dist.models.architectures import (
    LAT_PFN_SIZES,
    T5_SIZES,
    build_lat_pfn_config,
    build_stack_config,
    build_t5_config,
)
from chronos_dist.training.settings import Schedule

Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _check_model_name(name: str) -> str:
    if "@" in name:
        raise InputError("a model's name can't contain '@', which separates the name from the version")
    return name


@dataclass(frozen=True)
class CorpusSettings:
    input: CheckedInput
    weight: Weight = 1
    mixup: bool = False
    per_series: bool = False  # its series end on different dates


@dataclass(frozen=True)
class Architecture:
    """A Chronos-T5 or a LaT-PFN of a named size, with optional overrides of its dimensions."""

    size: Literal["t5-tiny", "t5-mini", "t5-small", "t5-base", "t5-large", "lat-pfn-small", "lat-pfn-paper"] = "t5-tiny"
    width: Count | None = None
    hidden: Count | None = None
    heads: Count | None = None
    layers: Count | None = None
    head_width: Count = 64
    tokens: Annotated[int, Field(ge=16, le=65_536)] = 4096
    context: Annotated[int, Field(ge=1, le=MAX_NEW_ITEM_PERIODS)] | None = None  # LaT-PFN only
    examples: Annotated[int, Field(ge=2, le=ANALOG_COUNT)] | None = None  # LaT-PFN only

    def __post_init__(self) -> None:
        if not self.is_lat_pfn and (self.context or self.examples):
            raise InputError("context and examples apply only to a LaT-PFN; for a T5, set model.context")
        width, _, heads, *_ = self._dimensions
        if self.is_lat_pfn and width % heads:
            raise InputError(f"a LaT-PFN's width ({width}) must be a multiple of heads ({heads})")

    @property
    def is_lat_pfn(self) -> bool:
        return self.size in LAT_PFN_SIZES

    def build_t5_config(self, context: int, horizon: int) -> dict[str, Any]:
        width, hidden, heads, layers = self._dimensions
        return build_t5_config(
            build_stack_config(width, hidden, heads, layers, self.head_width), self.tokens, context, horizon
        )

    def build_lat_pfn_config(self, horizon: int) -> dict[str, Any]:
        width, hidden, heads, layers, context, examples = self._dimensions
        return build_lat_pfn_config(width, hidden, heads, layers, context, examples, horizon)

    @property
    def _dimensions(self) -> list[int]:
        """Width, hidden, heads and layers; for a LaT-PFN, also context and examples."""
        overrides = (self.width, self.hidden, self.heads, self.layers, self.context, self.examples)
        defaults = LAT_PFN_SIZES[self.size] if self.is_lat_pfn else T5_SIZES[self.size]
        return [override or default for override, default in zip(overrides, defaults, strict=False)]


@dataclass(frozen=True)
class TrainSettings(Schedule):
    name: Annotated[Text, AfterValidator(_check_model_name)] | None = None  # default: the job's name
    base: Text | None = None  # default: model.name
    scratch: Architecture | None = None
    weight: Weight = 1  # of the job's input, relative to the corpora
    corpora: tuple[CorpusSettings, ...] = ()
