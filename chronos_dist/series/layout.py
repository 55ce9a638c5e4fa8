"""The input settings that define the role of each column and the meaning of the rows."""

from dataclasses import dataclass
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.series.demand import AutoOrBool

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The fields are the `input` settings of a job; docs/job.md describes them."""

    keys: tuple[str, ...]
    time: str
    target: tuple[str, ...]
    freq: str | None = None
    timezone: str | None = None
    time_format: str | None = None
    decimal: Literal[".", ","] | None = None
    gaps: Literal["zero", "missing"] | None = None
    aggregate: Literal["sum", "mean", "last"] | None = None
    where: str | None = None
    known: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    holidays: str | None = None
    in_stock: str | None = None
    open: str | tuple[Weekday, ...] | None = None
    start: Literal["first_row", "first_sale"] = "first_row"
    signed: AutoOrBool = "auto"
    counts: AutoOrBool = "auto"
    stale_after: int | None = None
    static: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.keys or not self.target or self.open == ():
            raise InputError("keys, target and open can't be empty lists")
        self._validate_roles()
        if self.stale_after is not None and self.stale_after < 1:
            raise InputError(f"stale_after must be 1 or more, not {self.stale_after}")
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (ZoneInfoNotFoundError, ValueError, OSError):
                raise InputError(
                    f"timezone '{self.timezone}' is unknown; use an IANA name such as Europe/Berlin"
                ) from None

    @property
    def open_column(self) -> str | None:
        return self.open if isinstance(self.open, str) else None

    @property
    def boolean_columns(self) -> tuple[str, ...]:
        """The columns that `in_stock` and `open` name."""
        return tuple(name for name in (self.in_stock, self.open_column) if name)

    @property
    def covariates(self) -> tuple[str, ...]:
        return (*self.known, *self.past)

    @property
    def future_columns(self) -> tuple[str, ...]:
        """The columns that need values after the origin."""
        names = (*self.known, self.open_column) if self.open_column else self.known
        return tuple(dict.fromkeys(names))

    @property
    def value_columns(self) -> tuple[str, ...]:
        """The columns that are read as floats."""
        return tuple(dict.fromkeys((*self.target, *self.covariates, *self.boolean_columns)))

    @property
    def variate_count(self) -> int:
        """The number of targets and covariates. Holidays count as one covariate."""
        return len(self.target) + len(self.covariates) + (1 if self.holidays else 0)

    def require_columns(self, required_columns: tuple[str, ...], table_columns: list[str], table_name: str) -> None:
        """Raises InputError unless each of `required_columns` occurs exactly once in `table_columns`."""
        for name in required_columns:
            if name not in table_columns:
                setting = self._find_setting(name)
                raise InputError(
                    f"{table_name} has no column '{name}' (input.{setting}). {format_suggestion(name, table_columns)}"
                )
            if table_columns.count(name) > 1:
                raise InputError(f"{table_name} has two columns named '{name}'. Rename one.")

    @property
    def _columns_by_role(self) -> dict[str, tuple[str, ...]]:
        return {"keys": self.keys, "time": (self.time,), "target": self.target, "known": self.known, "past": self.past}

    def _validate_roles(self) -> None:
        roles: dict[str, str] = {}
        for role, names in self._columns_by_role.items():
            for name in names:
                if name in roles:
                    raise InputError(f"column '{name}' is in both {roles[name]} and {role}; remove it from one")
                roles[name] = role
        for name in self.boolean_columns:
            if roles.get(name) in ("keys", "time", "target"):
                raise InputError(f"column '{name}' is in {roles[name]}, so it can't also be in_stock or open")

    def _find_setting(self, column_name: str) -> str:
        """Returns the name of the setting that refers to `column_name`."""
        for role, names in self._columns_by_role.items():
            if column_name in names:
                return role
        return "in_stock" if column_name == self.in_stock else "open"
