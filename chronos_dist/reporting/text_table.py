"""Formats plain-text tables for the command line."""

import io
import sys
from collections.abc import Iterable, Sequence


def format_table(column_names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a header line and the rows in left-aligned columns, without borders, styles or a final newline.

    Cells are never wrapped, truncated or parsed as markup, regardless of the terminal's width.
    """
    from rich.console import Console  # imported lazily, because workers import the callers but print no tables
    from rich.table import Table
    from rich.text import Text

    # rich measures a cell before it expands tabs, and would then truncate it.
    table = Table(box=None, pad_edge=False)
    for name in column_names:
        table.add_column(Text(name.expandtabs()), no_wrap=True)
    for row in rows:
        table.add_row(*[Text(cell.expandtabs()) for cell in row])
    buffer = io.StringIO()
    console = Console(file=buffer, width=sys.maxsize, color_system=None, force_terminal=False, force_jupyter=False)
    console.print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
