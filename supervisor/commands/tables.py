"""Plain tables for commands whose output may be long, or piped."""

from collections.abc import Iterable, Sequence

from kafkasup.shared.logs import printable


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """The first row is the heading. None shows as a dash."""
    table = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
