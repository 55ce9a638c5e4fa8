"""The input columns that a job reads, grouped by role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ColumnSelection:
    keys: tuple[str, ...]
    times: tuple[str, ...]
    numbers: tuple[str, ...] = ()  # must be numeric
    covariates: tuple[str, ...] = ()  # numeric or categorical
    where: str | None = None  # a SQL condition, whose columns are read too
    labels: tuple[str, ...] = ()  # read as strings from CSV

    def select_columns(self, column_names: Sequence[str]) -> list[str]:
        """Returns the `column_names` that the job reads, in their original order."""
        selected_names = {*self.keys, *self.times, *self.numbers, *self.covariates, *self.labels}
        return [name for name in column_names if name in selected_names or references_column(self.where, name)]


def references_column(condition: str | None, column_name: str) -> bool:
    """Returns whether the SQL `condition` may reference the column. A false positive only reads an extra column."""
    if not condition or not column_name:
        return False
    escaped_name = re.escape(column_name.replace('"', '""'))
    return re.search(rf"(?<!\w){escaped_name}(?!\w)", condition, re.IGNORECASE) is not None
