"""Shows results as text in a terminal and as HTML in a notebook, with users' text escaped."""

import csv
import io
from collections.abc import Mapping, Sequence
from html import escape

Table = Sequence[Sequence[str]]
"""A table is a row of headings followed by rows of cells."""


class Printable:
    """The base of results that print as named facts, then tables, then notes."""

    def facts(self) -> dict[str, str]:
        return {}

    def tables(self) -> list[Table]:
        return []

    def __str__(self) -> str:
        facts = [f"{name:<16}{text}" for name, text in self.facts().items() if text]
        tables = [line for table in self.tables() for line in ["", *aligned(table)]]
        notes = list(getattr(self, "notes", ()))
        lines = [*facts, *tables, *([""] if tables and notes else []), *notes]
        return "\n".join(map(printable, lines)).strip("\n")

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th style="text-align:left">{_html(name)}</th>'
            f'<td style="text-align:left">{_html(text)}</td></tr>'
            for name, text in self.facts().items()
            if text
        )
        tables = [_row(table[0], "th") + "".join(map(_row, table[1:])) for table in self.tables()]
        notes = "".join(f"<p>{_html(note)}</p>" for note in getattr(self, "notes", ()))
        return "".join(f"<table>{rows}</table>" for rows in [facts, *tables] if rows) + notes


def aligned(table: Table) -> list[str]:
    """Return the table's lines, with the first column aligned left and the others right."""
    cells = [[printable(cell) for cell in row] for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in cells
    ]


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Return the rows as CSV, with an apostrophe before text that would pass for a formula."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text

    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerows([*map(list, rows[:1]), *(map(cell, row.values()) for row in rows)])
    return out.getvalue()


def printable(text: str) -> str:
    """Escape control characters, so that the text is one line and cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _row(cells: Sequence[str], tag: str = "td") -> str:
    return f"<tr>{''.join(f'<{tag}>{_html(cell)}</{tag}>' for cell in cells)}</tr>"


def _html(text: str) -> str:
    return escape(printable(text))
