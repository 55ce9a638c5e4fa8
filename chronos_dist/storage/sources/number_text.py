"""Parses numbers from text with a decimal point or a decimal comma."""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.errors import InputError

NULL_LITERALS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"])
BOOLEAN_LITERALS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
DECIMAL_MARKS = (".", ",")
# By decimal mark: the other mark, apostrophes and spaces.
THOUSANDS_SEPARATORS = {".": ",'\u2019 \u00a0\u202f", ",": ".'\u2019 \u00a0\u202f"}


def parse_numbers(text: pa.ChunkedArray, column_name: str, decimal_mark: str) -> pa.ChunkedArray:
    """Returns `text` as float64. Each distinct value is parsed once."""
    distinct_text = pc.unique(text)
    values = pc.utf8_lower(_normalize_nulls(distinct_text))
    invalid_value = _find_invalid_number(values, decimal_mark)
    if invalid_value is not None:
        raise create_invalid_number_error(column_name, invalid_value)
    values = pc.replace_substring_regex(values, f"[{THOUSANDS_SEPARATORS[decimal_mark]}]", "")
    replacements = {decimal_mark: ".", "\u2212": "-", **BOOLEAN_LITERALS}
    for substring, replacement in replacements.items():
        values = pc.replace_substring(values, substring, replacement)
    return values.cast(pa.float64()).take(pc.index_in(text, distinct_text))


def create_invalid_number_error(column_name: str, value: str) -> InputError:
    return InputError(
        f"column '{column_name}' holds {value!r}, which is not a number. Correct it or leave it empty; "
        "if the decimal mark is the cause, set input.decimal to '.' or ','."
    )


@dataclass
class NumberProfile:
    """The properties of a text column that determine whether it is numeric, and its decimal mark."""

    invalid_values: dict[str, str] = field(default_factory=dict)  # by decimal mark: a value that it cannot parse
    values_with_mark: dict[str, str] = field(default_factory=dict)  # by decimal mark: a value that contains it
    has_leading_zeros: bool = False  # as in the code 007
    has_fractions: bool = False

    def update(self, text: pa.ChunkedArray) -> None:
        values = _normalize_nulls(pc.unique(text)).drop_null()
        for mark in DECIMAL_MARKS:
            if mark not in self.invalid_values:
                invalid_value = _find_invalid_number(values, mark)
                if invalid_value is not None:
                    self.invalid_values[mark] = invalid_value
            matching_values = values.filter(pc.match_substring(values, mark))
            if len(matching_values):
                self.values_with_mark.setdefault(mark, matching_values[0].as_py())
        self.has_leading_zeros |= bool(pc.any(pc.match_substring_regex(values, r"^0\d")).as_py())
        self.has_fractions |= bool(pc.any(pc.match_substring_regex(values, r"^-?\d+[.,]\d+$")).as_py())

    @property
    def least_numeric_value(self) -> str:
        """The invalid value with the longest non-numeric part, which is the clearest one for an error message."""
        return max(self.invalid_values.values(), key=lambda value: len(value.strip("-0123456789.,")))

    @property
    def valid_decimal_marks(self) -> list[str]:
        return [mark for mark in DECIMAL_MARKS if mark not in self.invalid_values]


def infer_decimal_mark(profiles: dict[str, NumberProfile], delimiter: str) -> str:
    """Returns the decimal mark of a table's numeric columns. Raises InputError if it is inconsistent or ambiguous."""
    column_by_required_mark = {
        profile.valid_decimal_marks[0]: name
        for name, profile in profiles.items()
        if len(profile.valid_decimal_marks) == 1
    }
    if len(column_by_required_mark) > 1:
        point_column = column_by_required_mark["."]
        comma_column = column_by_required_mark[","]
        raise InputError(
            f"column '{point_column}' has decimal points ({profiles[point_column].invalid_values[',']!r}) and "
            f"'{comma_column}' decimal commas ({profiles[comma_column].invalid_values['.']!r}). "
            "Save the file with one decimal mark."
        )
    if column_by_required_mark:
        return next(iter(column_by_required_mark))
    for name, profile in profiles.items():
        for mark, value in profile.values_with_mark.items():
            if mark == "." and delimiter == ",":  # in a comma-separated file, a point is a decimal point
                continue
            raise InputError(
                f"in column '{name}', {value!r} could have a decimal mark or a thousands separator. "
                "Set input.decimal to '.' or ','."
            )
    return "."


def _normalize_nulls(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trims whitespace, and replaces the null literals with null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), NULL_LITERALS), None, text)


def _find_invalid_number(text: pa.ChunkedArray, decimal_mark: str) -> str | None:
    """Returns the first value that is not a number with `decimal_mark`, or None if all are valid."""
    integer_part = rf"(\d+|[1-9]\d{{0,2}}([{THOUSANDS_SEPARATORS[decimal_mark]}]\d{{3}})+)"
    mantissa = rf"({integer_part}([{decimal_mark}]\d*)?|[{decimal_mark}]\d+)"
    number = rf"[-+\x{{2212}}]?{mantissa}(e[-+]?\d+)?|[-+]?inf(inity)?"
    is_valid = pc.match_substring_regex(text, f"^({number}|{'|'.join(BOOLEAN_LITERALS)})$", ignore_case=True)
    invalid_values = text.filter(pc.invert(is_valid))
    return invalid_values[0].as_py() if len(invalid_values) else None
