"""Results as text for a terminal, and as HTML for a notebook. Users' text stays text in both."""

import csv
import io
from collections.abc import Mapping, Sequence
from html import escape

Table = Sequence[Sequence[str]]
"""Rows of cells, after a row of headings."""


class Shown:
    """A result made of named facts, then tables, then notes."""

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
    """The first column to the left, and the others to the right."""
    cells = [[printable(cell) for cell in row] for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in cells
    ]


def as_csv(rows: Sequence[Mapping[str, object]]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe before it."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text

    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerows([*map(list, rows[:1]), *(map(cell, row.values()) for row in rows)])
    return out.getvalue()


def printable(text: str) -> str:
    """One line that cannot steer a terminal, whatever a file's names hold."""
    return "".join(mark if mark.isprintable() else ascii(mark)[1:-1] for mark in text)


def _row(cells: Sequence[str], tag: str = "td") -> str:
    return f"<tr>{''.join(f'<{tag}>{_html(cell)}</{tag}>' for cell in cells)}</tr>"


def _html(text: str) -> str:
    return escape(printable(text))
