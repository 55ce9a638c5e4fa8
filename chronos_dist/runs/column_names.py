"""The names of the columns in the output tables."""

from collections.abc import Iterable, Mapping
from decimal import Decimal

from chronos_dist.config import Job
from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.series.layout import Layout
from chronos_dist.storage.tables import QUANTILE_COLUMN_PATTERN

RESERVED_NAMES = ("step", "mean", "model", "flags", "reason", "run_id", "job", "origin")
TOTALS_NAMES = ("level", "periods", "service_level", "quantity")
ANALOG_NAMES = ("analog_rank", "analog_source", "analog_match", "analog_weight")
ANALOG_KEY_PREFIX = "like_"


def format_quantile_name(level: float) -> str:
    """Returns `p2_5` for 0.025."""
    percent = (Decimal(str(level)) * 100).normalize()
    return "p" + f"{percent:f}".replace(".", "_")


def parse_quantile_name(name: str) -> float:
    return float(Decimal(name[1:].replace("_", ".")) / 100)


def resolve_job_names(job: Job, extra_reserved_names: Iterable[str] = ()) -> dict[str, str]:
    """Maps the keys, the time column and the columns of `totals.levels` to their names in the output."""
    input_names = [*job.input.keys, job.input.time]
    reserved_names = set(extra_reserved_names)
    rename = job.output.rename if job.output else {}
    if job.totals:
        input_names += [name for name in job.totals.level_columns if name not in input_names]
        reserved_names.update(TOTALS_NAMES)
    if job.new_items:
        reserved_names.update(ANALOG_NAMES)
        reserved_names.update(ANALOG_KEY_PREFIX + rename.get(key, key).lower() for key in job.input.keys)
    return _resolve_names(job.input, input_names, rename, reserved_names, "output.rename")


def resolve_frame_names(layout: Layout, rename_method: str) -> dict[str, str]:
    """`rename_method` tells the caller how to rename a column whose name is reserved."""
    return _resolve_names(layout, [*layout.keys, layout.time], {}, set(), rename_method)


def _resolve_names(
    layout: Layout, input_names: list[str], rename: Mapping[str, str], reserved_names: set[str], rename_method: str
) -> dict[str, str]:
    for name in rename:
        if name not in input_names:
            raise InputError(
                f"output.rename names '{name}', which is not a key, level or time column. "
                f"{format_suggestion(name, input_names)}"
            )
    used_names = {*reserved_names, *RESERVED_NAMES}
    if len(layout.target) > 1:
        used_names.add("target")

    output_names = {}
    for name in input_names:
        output_name = rename.get(name, name)
        lowercase_name = output_name.lower()  # SQL identifiers are case-insensitive
        if lowercase_name in used_names or QUANTILE_COLUMN_PATTERN.fullmatch(lowercase_name):
            raise InputError(
                f"the column name '{output_name}' is taken in the output tables. "
                f"Rename it with {rename_method}, as in {{{name}: {name}_id}}."
            )
        used_names.add(lowercase_name)
        output_names[name] = output_name
    return output_names
