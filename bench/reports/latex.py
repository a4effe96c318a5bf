"""Grids as LaTeX, in which users' text stays text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from bench.reports.grids import Cell, Grid

LATEX_ROWS = 40  # a float cannot break across pages
LATEX_PREAMBLE = r"""% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.
\providecommand{\adabenchfit}[1]{\ifdefined\resizebox
  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{#1}\else#1\fi}
"""
LATEX_COMMANDS = {
    "‖∇f‖²": r"$\|\nabla f\|^2$",
    "‖∇f‖": r"$\|\nabla f\|$",
    "∇": r"$\nabla$",
    "σ": r"$\sigma$",
    "·": r"$\cdot$",
    "′": "$'$",
    "₀": "$_0$",
    "₁": "$_1$",
    "G∞": r"$G_\infty$",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "--": "-{}-{}",
    "–": "--",
    "≈": r"$\approx$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "∞": r"$\infty$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",  # in text mode both come from a font that is often a bitmap
    "ß": r"\ss{}",
    "ø": r"\o{}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
}
LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))
MINUS = r"(?<![^\s\[(=])-(?=[\d∞])"
LATEX_SPECIAL = re.compile(
    "|".join([f"[A-Za-z][{''.join(LATEX_ACCENTS)}]", MINUS, *map(re.escape, LATEX_COMMANDS), "[^ -~]"])
)


def latex_text(text: str) -> str:
    """For pdflatex with no packages. A character that it has no glyph for is spelled as its code point."""

    def spell(match: re.Match[str]) -> str:
        found = match.group()
        if found == "-":
            return "$-$"
        if found in LATEX_COMMANDS:
            return LATEX_COMMANDS[found]
        return f"\\{LATEX_ACCENTS[found[1]]}{{{found[0]}}}" if len(found) == 2 else f"(U+{ord(found):04X})"

    return LATEX_SPECIAL.sub(spell, unicodedata.normalize("NFD", " ".join(text.split())))


def latex(grids: Sequence[Grid]) -> str:
    floats = [
        _latex_float(grid, rows[start : start + LATEX_ROWS])
        for grid in grids
        for rows in [grid.rows]
        for start in range(0, len(rows), LATEX_ROWS)
    ]
    # LaTeX holds only so many floats that it has yet to place.
    spaced = [text + "\\clearpage\n" * (count % 16 == 0) for count, text in enumerate(floats, start=1)]
    return "\n".join([LATEX_PREAMBLE, *spaced])


def _latex_float(grid: Grid, rows: list[tuple[Cell, ...]]) -> str:
    """A column with details is two in LaTeX, so that its values line up."""
    is_split = [not own.is_text and any(cell.detail for cell in own.cells) for own in grid.columns]

    def small(text: str) -> str:
        return f"{{\\scriptsize {latex_text(text)}}}" if text else ""

    def headings(texts: Iterable[str]) -> str:
        spanning = "\\multicolumn{2}{c}{%s}"
        cells = (spanning % text if split else text for text, split in zip(texts, is_split, strict=True))
        return " & ".join(cells) + r" \\"

    def body(row: tuple[Cell, ...]) -> str:
        cells = (
            latex_text(cell.text) + (" & " if split else " ") + small(cell.bracketed)
            for cell, split in zip(row, is_split, strict=True)
        )
        return " & ".join(map(str.strip, cells)) + r" \\"

    alignment = (
        r"r@{\ }l" if split else "l" if own.is_text else "r"
        for own, split in zip(grid.columns, is_split, strict=True)
    )
    details = [small(own.detail) for own in grid.columns]
    lines = [
        r"\begin{table*}[tp]\centering\footnotesize\setlength{\tabcolsep}{4pt}",
        f"\\caption{{{latex_text(grid.caption)}}}\\smallskip",
        f"\\adabenchfit{{\\begin{{tabular}}{{{''.join(alignment)}}}",
        r"\toprule",
        headings(latex_text(own.heading) for own in grid.columns),
        *([headings(details)] if any(details) else []),
        r"\midrule",
        *map(body, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        f"\\par\\smallskip\\parbox{{\\linewidth}}{{\\scriptsize {latex_text(' '.join(grid.notes))}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
