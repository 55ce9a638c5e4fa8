"""Opens and validates the tables that name new series: the item table and the plan."""

from typing import NamedTuple

from chronos_dist.config.new_items import ItemTableSettings, NewItemSettings
from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.series.columns import Columns
from chronos_dist.series.shuffle.listing_split import ListingSplitter
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.column_selection import ColumnSelection
from chronos_dist.storage.sources.csv_source import TextFormat
from chronos_dist.storage.sources.discovery import open_source
from chronos_dist.storage.sources.snapshot import Snapshot
from chronos_dist.storage.sources.where import prune_files


class ListingTable(NamedTuple):
    snapshot: Snapshot
    splitter: ListingSplitter


def open_listings(
    settings: NewItemSettings,
    columns: Columns,
    plan: Snapshot | None,
    labels: tuple[str, ...],
    staging_directory: Location,
) -> tuple[ListingTable, ...]:
    layout = columns.layout
    where = settings.where or layout.where
    listings = []
    if settings.items:
        listings.append(_open_item_table(settings.items, columns, labels, where, staging_directory))
    if plan is not None:
        layout.require_columns((*layout.keys, layout.time), plan.reader.schema.names, plan.name)
        text_format = TextFormat(time_format=layout.time_format)
        splitter = ListingSplitter(
            plan.reader, columns, labels, where, layout.time, text_format=text_format, is_plan=True
        )
        listings.append(ListingTable(plan, splitter))
    for listing in listings:
        _validate_listing(listing.snapshot, where)
    return tuple(listings)


def _open_item_table(
    items: ItemTableSettings, columns: Columns, labels: tuple[str, ...], where: str | None, staging_directory: Location
) -> ListingTable:
    keys = columns.layout.keys
    date_columns = tuple(name for name in (items.launch, items.end) if name)
    predecessor_columns = tuple(items.predecessor.values())
    selection = ColumnSelection(keys, date_columns, where=where, labels=(*labels, *predecessor_columns))
    text_format = TextFormat(items.encoding, None, items.time_format, "new_items.items")
    snapshot = open_source(items.path, None, selection, text_format, staging_directory / "items")

    available_names = snapshot.reader.schema.names
    for name in (*keys, *date_columns, *predecessor_columns):
        if name not in available_names:
            message = (
                f"the item table {snapshot.name} has no column '{name}'. {format_suggestion(name, available_names)}"
            )
            if name in keys:
                message += " It needs a row for each series, with all of input.keys."
            raise InputError(message)
    splitter = ListingSplitter(
        snapshot.reader, columns, labels, where, items.launch, items.end, items.predecessor, text_format
    )
    return ListingTable(snapshot, splitter)


def _validate_listing(snapshot: Snapshot, where: str | None) -> None:
    if not snapshot.row_count:
        raise InputError(f"{snapshot.name} has no rows. Load it first.")
    if not where:
        return
    try:
        prune_files(snapshot, where)
    except InputError as error:
        # Ignoring the condition would forecast the launches of other stores or countries.
        raise InputError(
            f"the condition {where!r} can't pick this job's series from {snapshot.name}, which has the columns "
            f"{', '.join(snapshot.reader.schema.names)}. Set new_items.where to a condition on those columns; "
            "'1 = 1' keeps all rows."
        ) from error
