"""A table of text with its notes, for the terminal, Markdown, LaTeX and notebooks."""

import html
import math
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

_LATEX = {sign: rf"\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "[": "{[}",
    "±": r"$\pm$",
    "µ": r"$\mu$",
}


class Table(NamedTuple):
    """Cells by heading, and notes of which the first is the title."""

    rows: list[dict[str, str]]
    notes: list[str]
    #: The leading columns that identify a row. Each part of a split table repeats them.
    key_count: int = 1

    def to_text(self, width: int) -> str:
        """Lines of `width` characters. No number is cut or folded."""
        title, *notes = (textwrap.fill(note, width, subsequent_indent="  ") for note in self.notes)
        blocks = [title]
        for headings, *body in self._split_columns(width):
            sizes = [max(map(len, column)) for column in zip(headings, *body, strict=True)]
            rows = [headings, ["-" * size for size in sizes], *body]
            lines = ([r[0].ljust(sizes[0]), *map(str.rjust, r[1:], sizes[1:])] for r in rows)
            blocks.append("\n".join("  ".join(line).rstrip() for line in lines))
        return "\n\n".join(filter(None, [*blocks, "\n".join(notes)]))

    def to_markdown(self, width: float = math.inf) -> str:
        """Markdown tables of at most `width` characters, with the notes as a list."""
        title, *notes = map(_escape_markdown, self.notes)
        lines = [title, ""]
        for headings, *body in self._split_columns(width):
            rows = [headings, ["---"] * len(headings), *body]
            lines += [*(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows), ""]
        return "\n".join([*lines, *(f"- {note}" for note in notes), ""])

    def to_latex(self) -> str:
        """A `tabular` for the booktabs package, with the notes as comments."""
        cells = self._get_cells()
        headings, *body = (" & ".join(map(_escape_latex, row)) + r" \\" for row in cells)
        lines = [f"% {' '.join(note.split())}" for note in self.notes]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}", r"\toprule", headings]
        return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def to_html(self) -> str:
        """What a notebook shows."""
        title, *notes = map(html.escape, self.notes)
        rows = ""
        for index, row in enumerate(self._get_cells()):
            tag = "td" if index else "th"
            rows += f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"
        return f"<p>{title}</p><table>{rows}</table><p>{'<br>'.join(notes)}</p>"

    def _get_cells(self) -> list[list[str]]:
        return [list(self.rows[0] if self.rows else ()), *(list(r.values()) for r in self.rows)]

    def _split_columns(self, width: float) -> Iterator[list[list[str]]]:
        cells, keys = self._get_cells(), self.key_count
        sizes, start = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)], keys
        while start < len(sizes):
            end = start + 1
            while end < len(sizes) and sum(sizes[:keys] + sizes[start : end + 1]) - 2 <= width:
                end += 1
            yield [row[:keys] + row[start:end] for row in cells]
            start = end


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|\[\]])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _escape_latex(text: str) -> str:
    return re.sub(r"^-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))
