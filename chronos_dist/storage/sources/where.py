"""Evaluates a job's `where` condition with DuckDB, with file and network access disabled."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import pyarrow as pa

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.storage.sources.column_selection import references_column
from chronos_dist.storage.sources.snapshot import Snapshot


def filter_rows(table: pa.Table, condition: str) -> pa.Table:
    return table.filter(_evaluate_condition(table, condition))


def prune_files(snapshot: Snapshot, condition: str) -> Snapshot:
    """Validates `condition`, and returns the snapshot without the files whose partition values it excludes."""
    schema = snapshot.reader.schema
    referenced_schema = pa.schema(column for column in schema if references_column(condition, column.name))
    _evaluate_condition((referenced_schema or schema).empty_table(), condition, schema.names)
    if not referenced_schema or not snapshot.file_slices:
        return snapshot
    partition_columns = snapshot.file_slices[0].partition_values.keys()
    if not set(referenced_schema.names) <= partition_columns:
        return snapshot
    partition_rows = pa.Table.from_pylist(
        [file_slice.partition_values for file_slice in snapshot.file_slices], referenced_schema
    )
    file_mask = _evaluate_condition(partition_rows, condition).to_pylist()
    return replace(snapshot, file_slices=list(compress(snapshot.file_slices, file_mask)))


def _evaluate_condition(table: pa.Table, condition: str, available_columns: Sequence[str] = ()) -> pa.ChunkedArray:
    """Returns the row mask of `condition`. `available_columns` is listed in the error message."""
    import duckdb  # imported lazily, because most jobs have no condition

    try:
        with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as connection:
            connection.execute("set TimeZone = 'UTC'")
            relation = connection.from_arrow(table)
            expression = duckdb.SQLExpression(condition)
            relation.filter(expression)  # raises on aggregates and window functions, which would be evaluated per file
            return relation.select(expression.cast(duckdb.sqltypes.BOOLEAN)).to_arrow_table()[0]
    except duckdb.Error as error:
        column_hint = f" on the columns {', '.join(available_columns)}" if available_columns else ""
        raise InputError(
            f"input.where is invalid: {get_first_line(error)}. "
            f"Set it to one SQL condition{column_hint}, with strings in single quotes."
        ) from None
