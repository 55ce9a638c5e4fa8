"""Opens a job's sales and plan tables and validates their columns, before any cluster starts."""

from dataclasses import dataclass, replace

import pyarrow as pa

from chronos_dist.config import InputSettings
from chronos_dist.config.new_items import NewItemSettings
from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.ingestion.listings import ListingTable, open_listings
from chronos_dist.series.columns import Columns
from chronos_dist.series.layout import Layout
from chronos_dist.storage.location import Location
from chronos_dist.storage.markers import compute_fingerprint
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.csv_source import TextFormat
from chronos_dist.storage.sources.discovery import open_source
from chronos_dist.storage.sources.snapshot import Snapshot
from chronos_dist.storage.sources.where import prune_files


@dataclass(frozen=True)
class Inputs:
    columns: Columns
    sales: Snapshot
    sales_values: tuple[str, ...]  # the value columns that are read from the sales
    plan: Snapshot | None  # the table in input.future
    plan_values: tuple[str, ...]
    labels: tuple[str, ...] = ()  # the columns of which each series keeps its latest value
    listings: tuple[ListingTable, ...] = ()  # the tables that name new series

    @property
    def label_types(self) -> dict[str, pa.DataType]:
        """The type of each column that can be a label. That of the sales takes precedence."""
        types: dict[str, pa.DataType] = {}
        for snapshot in (self.sales, *(listing.snapshot for listing in self.listings)):
            for column in snapshot.reader.schema:
                types.setdefault(column.name, column.type)
        return types

    @property
    def fingerprint(self) -> str:
        snapshots = [self.sales]
        if self.plan is not None:
            snapshots.append(self.plan)
        snapshots += [listing.snapshot for listing in self.listings]
        return compute_fingerprint(self.columns.layout, self.labels, [snapshot.identity for snapshot in snapshots])


def build_column_selection(layout: Layout) -> ColumnSelection:
    numeric_columns = (*layout.target, *layout.boolean_columns)
    return ColumnSelection(layout.keys, (layout.time,), numeric_columns, layout.covariates, layout.where)


def open_inputs(
    settings: InputSettings,
    staging_directory: Location,
    labels: tuple[str, ...] = (),
    new_items: NewItemSettings | None = None,
) -> Inputs:
    """A label may be a column of the sales or, with `new_items`, of the item table or the plan."""
    labels = tuple(dict.fromkeys(labels))
    sales_selection = replace(build_column_selection(settings), labels=labels)
    text_format = TextFormat(settings.encoding, settings.decimal, settings.time_format)
    sales = open_source(settings.path, settings.version, sales_selection, text_format, staging_directory / "sales-text")

    plan = None
    if settings.future is not None:
        plan_selection = build_column_selection(settings)
        if new_items:
            plan_selection = replace(sales_selection, where=new_items.where or settings.where)
        plan = open_source(settings.future, None, plan_selection, text_format, staging_directory / "plan-text")

    # With new_items, a plan without value columns is valid: it only lists the series that will launch.
    is_listing_only = new_items is not None and plan is not None and not _list_plan_values(settings, plan)
    inputs = replace(validate_inputs(settings, sales, None if is_listing_only else plan), labels=labels)
    if new_items:
        inputs = replace(inputs, listings=open_listings(new_items, inputs.columns, plan, labels, staging_directory))
    _require_label_columns(inputs, settings, new_items)
    return inputs


def validate_inputs(layout: Layout, sales: Snapshot, plan: Snapshot | None) -> Inputs:
    plan_values = () if plan is None else _validate_plan(layout, plan)
    sales_schema = sales.reader.schema
    sales_values = tuple(name for name in layout.value_columns if name in sales_schema.names or name not in plan_values)
    layout.require_columns((*layout.keys, layout.time, *sales_values), sales_schema.names, sales.name)

    sales_types = _get_column_types(sales)
    plan_types = {} if plan is None else _get_column_types(plan)
    columns = Columns.from_types(layout, plan_types | sales_types)
    if plan is not None:
        plan_columns = Columns.from_types(layout, sales_types | plan_types)
        if conflicting_names := columns.categorical_columns ^ plan_columns.categorical_columns:
            raise InputError(
                f"column '{min(conflicting_names)}' is a number in one of the input and the plan, and text in the "
                "other. Give it the same type in both."
            )
    if not sales.row_count:
        raise InputError(f"{sales.name} has no rows. Load it first, or check input.path and input.version.")
    if layout.where:
        sales = prune_files(sales, layout.where)
    return Inputs(columns, sales, sales_values, plan, plan_values)


def _get_column_types(snapshot: Snapshot) -> dict[str, pa.DataType]:
    return {column.name: column.type for column in snapshot.reader.schema}


def _list_plan_values(layout: Layout, plan: Snapshot) -> tuple[str, ...]:
    candidates = dict.fromkeys((*layout.covariates, *layout.future_columns))
    return tuple(name for name in candidates if name in plan.reader.schema.names)


def _validate_plan(layout: Layout, plan: Snapshot) -> tuple[str, ...]:
    """Returns the value columns that the plan provides."""
    layout.require_columns((*layout.keys, layout.time), plan.reader.schema.names, plan.name)
    plan_values = _list_plan_values(layout, plan)
    if not plan_values:
        raise InputError(
            f"the plan {plan.name} has none of the columns in input.known, input.past or input.open. "
            "Name its columns there, or remove input.future."
        )
    if not plan.row_count:
        raise InputError(f"the plan {plan.name} has no rows. Load it first.")
    return plan_values


def _require_label_columns(inputs: Inputs, settings: InputSettings, new_items: NewItemSettings | None) -> None:
    available_names = inputs.label_types
    for name in (*settings.static, *inputs.labels):
        if name in available_names:
            continue
        if name in settings.static:
            setting = "input.static"
        elif new_items and name in (new_items.match or ()):
            setting = "new_items.match"
        else:
            setting = "totals"
        raise InputError(
            f"{inputs.sales.name} has no column '{name}' ({setting}). {format_suggestion(name, available_names)}"
        )
