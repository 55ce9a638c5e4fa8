"""Converts input columns to internal types: keys to their stored types, times to ticks and values to floats."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.errors import InputError, get_first_line
from chronos_dist.series.batch import Floats, Ints
from chronos_dist.series.keys import describe_key, encode_column, hash_values
from chronos_dist.series.layout import Layout
from chronos_dist.series.time.calendar import DAY, from_wall_clock
from chronos_dist.storage.sources.number_text import parse_numbers
from chronos_dist.storage.sources.time_text import ISO_FORMAT, parse_times
from chronos_dist.storage.types import get_storage_type, is_numeric_type

MIN_TICK = -719162 * DAY  # the start of the year 1
END_TICK = 2932897 * DAY  # the start of the year 10000, exclusive


@dataclass(frozen=True)
class Columns:
    """Reads the keys, times and values of tables that follow `layout`."""

    layout: Layout
    key_schema: pa.Schema
    categorical_columns: frozenset[str]

    @classmethod
    def from_types(cls, layout: Layout, types: dict[str, pa.DataType]) -> "Columns":
        """Validates the column types against `layout`, and determine which covariates are categorical."""
        for name in (*layout.keys, layout.time, *layout.value_columns):
            _validate_column_type(layout, name, types[name])
        key_schema = pa.schema((name, get_storage_type(types[name])) for name in layout.keys)
        categorical = {
            name
            for name in layout.covariates
            if not is_numeric_type(types[name]) and name not in layout.boolean_columns
        }
        return cls(layout, key_schema, frozenset(categorical))

    def read_keys(self, table: pa.Table) -> pa.Table:
        try:
            return table.select(self.layout.keys).cast(self.key_schema)
        except pa.ArrowException as error:
            raise InputError(
                f"a key can't be cast to the input's key types ({get_first_line(error)}). "
                "Use the same key types in every table."
            ) from None

    def read_ticks(self, table: pa.Table) -> tuple[Ints, str | None]:
        """Returns each row's tick and the time zone of the periods, which is None for dates and naive timestamps."""
        name = self.layout.time
        column = table[name]
        if not pa.types.is_temporal(column.type):
            column = parse_times(column, name, self.layout.time_format or ISO_FORMAT)
        if column.null_count:
            example_key = describe_key(table.select(self.layout.keys), pc.index(column.is_null(), True).as_py())
            raise InputError(
                f"column '{name}' is empty in some rows, such as one of {example_key}. "
                "Correct or remove them, or exclude them with input.where."
            )
        ticks, zone = _convert_to_ticks(column, self.layout.timezone)
        if len(ticks) and (ticks.min() < MIN_TICK or ticks.max() >= END_TICK):
            raise InputError(f"column '{name}' has times outside the years 1 to 9999. Exclude them with input.where.")
        return ticks, zone

    def read_values(self, table: pa.Table, name: str) -> Floats:
        """Returns column `name` as floats, with NaN for null.

        A category, including null, becomes a hash of its text, so it has the same value in every file.
        """
        column = table[name]
        if name in self.categorical_columns:
            codes, categories = encode_column(column)
            return (hash_values(categories) >> np.uint64(11)).astype(np.float64)[codes]  # float64 holds 53 bits
        if pa.types.is_decimal(column.type):
            # Arrow's direct cast can miss the nearest float, and 3.00 must remain an integer.
            column = column.cast(pa.string())
        elif column.type == pa.string():
            column = parse_numbers(column, name, self.layout.decimal or ".")
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(), dtype=np.float64)


def _validate_column_type(layout: Layout, name: str, data_type: pa.DataType) -> None:
    if data_type == pa.string():  # text is parsed when it is read
        return
    if name == layout.time:
        is_supported = pa.types.is_date(data_type) or pa.types.is_timestamp(data_type) or pa.types.is_integer(data_type)
        expected = "dates or timestamps"
    elif name in layout.keys or (name in layout.covariates and name not in layout.boolean_columns):
        is_supported = get_storage_type(data_type) is not None
        expected = "scalar values"
    else:
        is_supported = is_numeric_type(data_type)
        expected = "numbers"
    if not is_supported:
        raise InputError(
            f"column '{name}' is of type {data_type}, but must hold {expected}. Cast it, or use another column."
        )


def _convert_to_ticks(column: pa.ChunkedArray, configured_zone: str | None) -> tuple[Ints, str | None]:
    if pa.types.is_date(column.type):
        days = column.cast(pa.date32()).cast(pa.int32()).to_numpy()
        return np.multiply(days, DAY, dtype=np.int64), None
    column_zone = column.type.tz
    ticks = column.cast(pa.timestamp("us", column_zone), safe=False).cast(pa.int64()).to_numpy()
    if not column_zone:
        ticks = from_wall_clock(ticks, configured_zone)
    return ticks, configured_zone or column_zone
