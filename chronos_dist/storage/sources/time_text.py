"""Parses dates and times from text, and infers their format."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.errors import InputError, get_first_line

ISO_FORMAT = "ISO8601"
_NUMERIC_DATE_FORMATS = ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"]
_MONTH_NAME_DATE_FORMATS = [
    "%d %b %Y",
    "%d-%b-%Y",
    "%d%b%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%b %Y",
    "%a, %d %b %Y",
    "%A, %B %d, %Y",
]
_DATE_FORMATS = [
    *_NUMERIC_DATE_FORMATS,
    *_MONTH_NAME_DATE_FORMATS,
    *(date_format.replace("%b", "%B") for date_format in _MONTH_NAME_DATE_FORMATS),
    "%m/%Y",
    *(date_format.replace("%Y", "%y") for date_format in _NUMERIC_DATE_FORMATS),
    "%d-%b-%y",
    "%y-%m-%d",
    "%y/%m/%d",
]
_TIME_OF_DAY_FORMATS = ["", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"]
CANDIDATE_FORMATS = list(
    dict.fromkeys(date_format + suffix for date_format in _DATE_FORMATS for suffix in _TIME_OF_DAY_FORMATS)
)
_ISO_PREFIX_PATTERN = r"^(\d{4}([-/.]\d|$)|\d{8}($|T))"
_NULL_DATE_PATTERN = r"^$|^9999|^[^:]*\D9999($| )"  # item master data uses 31.12.9999 for "no end date"
_UTC_OFFSET_PATTERN = r"[T ]\d\d(:?\d\d)*(\.\d+)?\s*(Z|[-+]\d\d(:?\d\d)?)$"
# A year outside 1677 to 2262, such as 3024, is a typo. pandas 2 parses it as NaT, but pandas 3 accepts it.
_MIN_TIME = pd.Timestamp.min.tz_localize("UTC")
_MAX_TIME = pd.Timestamp.max.tz_localize("UTC")


def infer_time_format(distinct_values: pa.Array, column_name: str, config_section: str) -> str:
    """Returns the format that parses all `distinct_values`. Raises InputError if two formats give different times."""
    text = _normalize_nulls(distinct_values).drop_null()
    if not len(text) or pc.any(pc.match_substring_regex(text, _ISO_PREFIX_PATTERN)).as_py():
        return ISO_FORMAT
    first_value = text[0].as_py()
    times_by_format = {
        time_format: _parse_or_nat(text, time_format)
        for time_format in CANDIDATE_FORMATS
        if _matches_format(first_value, time_format)
    }
    valid_formats = [time_format for time_format, times in times_by_format.items() if not times.hasnans]
    if not valid_formats:
        # Return the format with the fewest failures, so that parse_times reports an invalid value.
        return min(
            times_by_format, key=lambda time_format: times_by_format[time_format].isna().sum(), default=ISO_FORMAT
        )
    first_format, *other_formats = valid_formats
    for other_format in other_formats:
        ambiguous_values = text.filter(times_by_format[first_format] != times_by_format[other_format])
        if len(ambiguous_values):
            raise InputError(
                f"in column '{column_name}', {ambiguous_values[0].as_py()!r} could be {first_format} or "
                f"{other_format}. Set the format, as in {config_section}.time_format: '{first_format}'."
            )
    return first_format


def parse_times(
    column: pa.ChunkedArray, column_name: str, time_format: str, config_section: str = "input"
) -> pa.ChunkedArray:
    """Returns timestamps, in UTC if the text has offsets and naive otherwise. Each distinct value is parsed once."""
    distinct_values = pc.unique(column)
    text = _normalize_nulls(distinct_values)
    try:
        times = pa.array(_parse_or_nat(text, time_format)).cast(pa.timestamp("us", "UTC"), safe=False)
    except ValueError as error:
        raise InputError(f"{config_section}.time_format is not a strptime format: {get_first_line(error)}.") from None

    is_unparsed = times.is_null()
    if time_format == ISO_FORMAT:  # pandas also accepts "now", and parses 202401 as a day in 2020
        is_unparsed = pc.or_(is_unparsed, pc.invert(pc.match_substring_regex(text, _ISO_PREFIX_PATTERN)))
    invalid_values = text.filter(pc.and_(is_unparsed, text.is_valid()))
    if len(invalid_values):
        expected_form = "such as 2024-01-31 or 20240131" if time_format == ISO_FORMAT else f"of the form {time_format}"
        raise InputError(
            f"column '{column_name}' holds {invalid_values[0].as_py()!r}, which is not a date {expected_form}. "
            f"Correct or remove that row, or set {config_section}.time_format (such as '%d/%m/%Y')."
        )

    has_offset = pc.match_substring_regex(text, _UTC_OFFSET_PATTERN)
    if not pc.any(has_offset).as_py() and "%z" not in time_format:
        times = times.cast(pa.timestamp("us"))
    elif time_format == ISO_FORMAT:
        naive_values = text.filter(pc.invert(has_offset))
        if len(naive_values):
            raise create_mixed_offsets_error(column_name, naive_values[0].as_py())
    return times.take(pc.index_in(column, distinct_values))


def create_mixed_offsets_error(column_name: str, naive_value: str | None = None) -> InputError:
    example = "" if naive_value is None else f", such as {naive_value!r}"
    return InputError(
        f"some times in column '{column_name}' have a UTC offset and others none{example}. Use one format for all."
    )


def _normalize_nulls(values: pa.Array) -> pa.Array:
    """Trims whitespace, and replaces empty strings and dates in the year 9999 with null."""
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return pc.if_else(pc.match_substring_regex(text, _NULL_DATE_PATTERN), None, text)


def _parse_or_nat(text: pa.Array, time_format: str) -> pd.DatetimeIndex:
    """Returns UTC times, with NaT for values that are invalid or out of range."""
    times = pd.to_datetime(text.to_numpy(zero_copy_only=False), format=time_format, errors="coerce", utc=True)
    return times.where((times >= _MIN_TIME) & (times <= _MAX_TIME))


def _matches_format(value: str, time_format: str) -> bool:
    try:
        datetime.strptime(value, time_format)
    except ValueError:
        return False
    return True
