"""Results that show as a table, in a terminal and in Jupyter. Users' text in one stays text."""

import html
import textwrap
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

_WIDTH = 100  # of a note in a terminal
_CELL = "text-align: right; padding-left: 1em"  # a page with no style sheet would run the numbers together
_UNSAFE = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's classes that steer a terminal, break a line or reverse the text
_JOINERS = "\u200c\u200d"  # which are in those classes, but part of spelling


class Table(NamedTuple):
    """Cells of text. The first column names the rows and is set to the left; the others are set to the right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()

    def text(self) -> str:
        grid = [[_printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(_width, column)) for column in zip(*grid, strict=True)]
        lines = [_printable(self.title)] if self.title else []
        for row in grid:
            name, *rest = ((cell, " " * (width - _width(cell))) for cell, width in zip(row, widths, strict=True))
            lines.append("  ".join(["".join(name), *(gap + cell for cell, gap in rest)]).rstrip())
        lines += (textwrap.fill(_printable(note), _WIDTH, break_on_hyphens=False) for note in self.notes)
        return "\n".join(lines)

    def html(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            rest = "".join(f'<{tag} style="{_CELL}">{_escaped(cell)}</{tag}>' for cell in cells[1:])
            return f'<tr><th style="text-align: left">{_escaped(cells[0])}</th>{rest}</tr>'

        caption = f"<caption>{_escaped(self.title)}</caption>" if self.title else ""
        body = "\n".join(line(row, "td") for row in self.rows)
        notes = "".join(f"\n<p>{_escaped(note)}</p>" for note in self.notes)
        table = f"<table>{caption}\n<thead>{line(self.header, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{table}{notes}\n</div>'


def _printable(text: str) -> str:
    """With control characters spelled out, as `repr` does."""
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in _UNSAFE and letter not in _JOINERS else letter
        for letter in text
    )


def _width(text: str) -> int:
    """In a terminal's cells: none for a combining mark, and two for an East Asian letter."""
    spaced = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in spaced)


def _escaped(text: str) -> str:
    """A notebook reads what lies between two dollar signs as a formula, unless they are in different elements."""
    return html.escape(_printable(text)).replace("$", "<span>$</span>")
