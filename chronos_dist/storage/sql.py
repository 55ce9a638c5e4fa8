"""Runs SQL queries on the output tables with DuckDB."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.storage.publishing import Output
from chronos_dist.storage.views import build_view_queries, format_view_statements

CSV_BATCH_ROWS = 10_000


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def connect_to_output(output: Output) -> Iterator[tuple[duckdb.DuckDBPyConnection, list[str]]]:
    """Yields a connection on which the output's tables and views are registered, and their names."""
    delta_tables = output.open_tables()
    view_queries = build_view_queries(delta_tables)
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("set TimeZone = 'UTC'")
        for name, delta_table in delta_tables.items():
            connection.register(name, delta_table.to_pyarrow_dataset())
        for name, query in view_queries.items():
            connection.execute(f"create view {name} as {query}")
        yield connection, [*delta_tables, *view_queries]


def print_views(output_path: str, dialect: str, schema: str | None) -> None:
    print(format_view_statements(Output.from_path(output_path).open_tables(), dialect, schema))


def print_query_result(output_path: str, query: str, max_table_rows: int | None) -> None:
    """Runs `query` and prints its result as `print_relation` does."""
    with connect_to_output(Output.from_path(output_path)) as (connection, table_names):
        try:
            relation = connection.sql(query)
            if relation is not None:
                print_relation(relation, max_table_rows)
        except duckdb.Error as error:
            raise InputError(
                f"the query failed: {get_first_line(error)}. The tables are {', '.join(table_names)}; "
                "'describe TABLE' lists the columns."
            ) from None


def print_relation(relation: duckdb.DuckDBPyRelation, max_table_rows: int | None) -> None:
    """Prints a table of at most `max_table_rows` rows, or streams all rows as CSV if that is None."""
    if max_table_rows is not None:
        relation.show(max_rows=max_table_rows, max_width=10_000)
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(relation.columns)
    text_relation = relation.query("query_result", "select columns(*)::varchar from query_result")
    assert text_relation is not None
    for batch in text_relation.to_arrow_reader(CSV_BATCH_ROWS):
        columns = [column.to_pylist() for column in batch.columns]
        writer.writerows(zip(*columns, strict=True))
