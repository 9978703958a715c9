"""Plain tables for commands whose output may be long, or piped."""

from collections.abc import Iterable, Sequence

from kafkasup.shared.logs import printable


def print_table(rows: Iterable[Sequence[object]]) -> None:
    for line in table_lines(rows):
        print(line)


def table_lines(rows: Iterable[Sequence[object]]) -> list[str]:
    """The first row is the heading. None shows as a dash."""
    table = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in table]
