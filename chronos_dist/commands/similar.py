"""The `similar` command: the nearest neighbours of a series in the table `embeddings`, by cosine similarity."""

from collections.abc import Mapping

import duckdb

from chronos_dist.errors import InputError, format_suggestion
from chronos_dist.storage.publishing import Output
from chronos_dist.storage.sql import connect_to_output, print_relation, quote_identifier

NON_KEY_COLUMNS = ("embedding", "model", "run_id", "job", "origin")


def print_similar(output_path: str, key_values: Mapping[str, str], count: int, job: str | None, as_csv: bool) -> None:
    """Prints the `count` nearest neighbours, at the job's latest origin, of the one series that has `key_values`."""
    if count < 1:
        raise InputError(f"--count must be 1 or more, not {count}")
    with connect_to_output(Output.from_path(output_path)) as (connection, table_names):
        if "embeddings" not in table_names:
            raise InputError(f"{output_path} has no table embeddings yet. Run chronos-dist embed first.")
        embeddings = _select_latest_embeddings(connection, job)
        key_names = [name for name in embeddings.columns if name not in NON_KEY_COLUMNS]
        is_query_series = _build_key_filter(key_values, key_names)
        query_vector = _fetch_single_embedding(embeddings.filter(is_query_series), key_values, key_names)
        similarity = duckdb.FunctionExpression(
            "list_cosine_similarity",
            duckdb.ColumnExpression("embedding"),
            duckdb.ConstantExpression(query_vector).cast(duckdb.list_type(duckdb.sqltypes.FLOAT)),
        )
        quoted_keys = [quote_identifier(name) for name in key_names]
        key_columns = [duckdb.SQLExpression(key) for key in quoted_keys]
        candidates = embeddings.filter(~is_query_series).select(*key_columns, similarity.alias("similarity"))
        neighbours = candidates.order(", ".join(["similarity desc", *quoted_keys])).limit(count)
        print_relation(neighbours, None if as_csv else count)


def _select_latest_embeddings(connection: duckdb.DuckDBPyConnection, job: str | None) -> duckdb.DuckDBPyRelation:
    """Returns the rows of the job's latest origin. `job` may be None if the table has only one job."""
    latest_origins = dict(
        connection.sql("select job, max(origin)::varchar from embeddings group by job order by job").fetchall()
    )
    if job is None and len(latest_origins) == 1:
        (job,) = latest_origins
    if job not in latest_origins:
        raise InputError(f"--job must name a job that has embeddings. {format_suggestion(job or '', latest_origins)}")
    return connection.sql("select * from embeddings where job = ? and origin = ?", params=[job, latest_origins[job]])


def _build_key_filter(key_values: Mapping[str, str], key_names: list[str]) -> duckdb.Expression:
    """Returns a condition that compares keys as strings. It is never null, so its negation selects all other rows."""
    condition = duckdb.ConstantExpression(True)
    for name, value in key_values.items():
        if name not in key_names:
            raise InputError(f"'{name}' is not a key column of the embeddings. {format_suggestion(name, key_names)}")
        key_text = duckdb.SQLExpression(quote_identifier(name)).cast(duckdb.sqltypes.VARCHAR)
        condition &= key_text.isnotnull() & (key_text == duckdb.ConstantExpression(value))
    return condition


def _fetch_single_embedding(
    matches: duckdb.DuckDBPyRelation, key_values: Mapping[str, str], key_names: list[str]
) -> list[float]:
    """Returns the embedding of the only row of `matches`. Raises InputError if it has none or several."""
    rows = matches.select("embedding").limit(2).fetchall()
    description = " ".join(f"{name}={value!r}" for name, value in key_values.items())
    if not rows:
        raise InputError(f"no series has {description}. Check the values; a skipped series has no embedding.")
    if len(rows) > 1:
        raise InputError(f"several series have {description}. Pass all of the keys: {', '.join(key_names)}.")
    return list(rows[0][0])
