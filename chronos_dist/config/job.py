"""The sections of a job."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from chronos_dist.config.field_types import Text
from chronos_dist.config.input import CheckedInput, CheckedLayout
from chronos_dist.config.models import BacktestSettings, ModelSettings
from chronos_dist.config.new_items import NewItemSettings
from chronos_dist.config.totals import TotalsSettings
from chronos_dist.config.training import TrainSettings
from chronos_dist.distribution.copula import BIN_COUNT, PATH_COUNT
from chronos_dist.engines.protocol import EngineSettings
from chronos_dist.errors import InputError, describe_value, format_suggestion
from chronos_dist.limits import DECILES, check_horizon, check_levels


@dataclass(frozen=True)
class CheckSettings:
    """The thresholds that a forecast must meet to be published after an earlier one. None disables a check."""

    more_skipped: Annotated[float, Field(ge=0, le=1)] | None = 0.2  # the increase in the fraction of skipped series
    fewer_series: Annotated[float, Field(ge=0, le=1)] | None = 0.2
    total_factor: Annotated[float, Field(ge=1)] | None = 3  # between the expected total and recent sales


@dataclass(frozen=True)
class OutputSettings:
    path: Text
    replace: bool = False
    rename: dict[str, Text] = field(default_factory=dict)


def _parse_origin(value: Any) -> Any:
    if isinstance(value, date) or value in ("latest", "per_series"):
        return value
    try:
        text = str(value)
        if len(text) <= len("2024-01-31"):
            return date.fromisoformat(text)
        return datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"must be latest, per_series or a date such as 2024-01-31, not {describe_value(value)}"
        ) from None


def _sort_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(sorted(check_levels(levels)))


class ForecastSpec(BaseModel):
    """The settings that say what to forecast, independent of where the rows are read and the results written."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
    # `predict_df` and Spark take these and the settings of `input` as keywords, so errors name them without a section.
    keyword_arguments: ClassVar[tuple[str, ...]] = ("horizon", "quantiles", "origin", "future", "return_skipped")

    input: CheckedLayout
    origin: Annotated[Literal["latest", "per_series"] | datetime | date, BeforeValidator(_parse_origin)] = "latest"
    as_of: datetime | None = None  # the origin is the last period that had ended by then
    horizon: Annotated[int, AfterValidator(check_horizon)] = 28
    quantiles: Annotated[tuple[float, ...], AfterValidator(_sort_levels)] = DECILES

    @property
    def output_cell_count(self) -> int:
        """The number of values computed for one target of one series."""
        return self.horizon * (len(self.quantiles) + 1)

    @field_validator("as_of")
    @classmethod
    def _reject_explicit_origin(cls, as_of: datetime | None, info: ValidationInfo) -> datetime | None:
        if as_of and info.data.get("origin", "latest") != "latest":
            raise InputError("it cannot be combined with origin; remove one of them")
        return as_of


class FrameJob(ForecastSpec):
    """A job on a Spark DataFrame."""

    keyword_arguments = (*ForecastSpec.keyword_arguments, "model", "registry", "gpus_per_actor")

    model: ModelSettings = ModelSettings()
    engine: EngineSettings = EngineSettings()
    registry: Text | None = None


class Job(ForecastSpec):
    keyword_arguments = ()

    name: Text = "default"
    input: CheckedInput
    model: ModelSettings = ModelSettings()
    engine: EngineSettings = EngineSettings()
    output: OutputSettings | None = None
    checks: CheckSettings = CheckSettings()
    totals: TotalsSettings | None = None
    new_items: NewItemSettings | None = None
    backtest: BacktestSettings = BacktestSettings()
    train: TrainSettings = TrainSettings()
    registry: Text | None = None

    @property
    def output_cell_count(self) -> int:
        if self.totals is None:
            return super().output_cell_count
        forecast_cell_count = super().output_cell_count + self.horizon * BIN_COUNT
        path_cell_count = PATH_COUNT * (len(self.totals.windows) + 1)
        # Halved to get fewer shards, because every shard stages a partial sum for every group.
        return max(forecast_cell_count, path_cell_count) // 2

    @property
    def match_columns(self) -> tuple[str, ...]:
        """The attributes that a new series shares with its analogs."""
        if self.new_items is None or self.new_items.match is None:
            return self.input.static
        return self.new_items.match

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The columns whose value a forecast needs for each series."""
        totals_columns = self.totals.columns if self.totals else ()
        analog_columns = self.match_columns if self.new_items else ()
        return (*totals_columns, *analog_columns)

    @field_validator("new_items")
    @classmethod
    def _check_new_items(cls, new_items: NewItemSettings | None, info: ValidationInfo) -> NewItemSettings | None:
        if new_items is None:
            return None
        if info.data.get("origin") == "per_series":
            raise InputError("analogs need one origin for the catalog; remove origin: per_series, or new_items")
        if new_items.items and "input" in info.data:
            keys = info.data["input"].keys
            for name in new_items.items.predecessor:
                if name not in keys:
                    raise InputError(
                        f"in items.predecessor, {describe_value(name)} is not a key. {format_suggestion(name, keys)}"
                    )
        return new_items

    @field_validator("totals")
    @classmethod
    def _check_windows_within_horizon(
        cls, totals: TotalsSettings | None, info: ValidationInfo
    ) -> TotalsSettings | None:
        if totals is None or "horizon" not in info.data:
            return totals
        horizon = info.data["horizon"]
        longest_window = max(totals.windows, default=0)
        if longest_window > horizon:
            raise InputError(
                f"a window of {longest_window} periods is longer than the horizon of {horizon}; "
                "increase horizon, or shorten totals.windows"
            )
        return totals
