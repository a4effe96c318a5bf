"""`<results>/report/`: reads the folder once, and writes every form of the report."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bench.reports import details, records
from bench.reports.assumptions import assumption_records, assumption_tables
from bench.reports.boards import Board, build_boards
from bench.reports.diagnostic_figures import MOST_DIAGNOSTICS, diagnostics_in
from bench.reports.figures import KINDS, KINDS_IF_MEASURED, draw_board, draw_profiles
from bench.reports.grids import Grid
from bench.reports.groups import read_groups
from bench.reports.histories import Histories, read_histories
from bench.reports.latex import latex
from bench.reports.leaderboard import leaderboard, leaderboard_halves
from bench.reports.markdown import markdown, markdown_commands, markdown_text
from bench.reports.options import Options
from bench.reports.page import Section, render_page
from bench.reports.plot_style import Picture, Style, assign_styles
from bench.reports.spreadsheet import csv
from bench.reports.targets import Race, common_times, race
from bench.reports.zhou import zhou_table
from bench.results.files import replacing, strict, writing
from bench.wording import left_out, plural

# These keep the time, and the page's size, within bounds. The CSV files have every row.
MOST_RACED_TABLES = 30
MOST_HISTORIES = 3000
MOST_PAGE_ROWS = 1500


def write(options: Options) -> tuple[dict[str, Any], list[list[Grid]]]:
    """Returns the report as strict JSON, and each table's grids for a terminal."""
    results = options.results
    configurations, corrupt = read_groups(results)
    boards = build_boards(configurations, options)
    styles = assign_styles(boards)
    leaderboards = [leaderboard(board) for board in boards]
    sections = _sections(boards, leaderboards)
    times = common_times(
        _add_histories(sections[: max(MOST_RACED_TABLES, options.figures)], styles, options, corrupt)
    )
    scores = details.profile_scores(times) if times else None
    profiles = draw_profiles(times, styles) if times and options.figures else None

    corrupt = list(dict.fromkeys(corrupt))  # a history may have been read for several figures
    assumed = [assumption_tables(board) for board in boards]
    damaged = [str(path.relative_to(results)) for path in corrupt]
    notes = _notes(boards, sections, options.figures)
    pictures = {f"{own.board.slug}-{picture.name}": picture for own in sections for picture in own.pictures}
    pictures |= {"all-profiles": profiles} if profiles else {}
    rows = [[records.row_record(board, row) for row in board.rows] for board in boards]
    halves = [leaderboard_halves(board) for board in boards]
    files = {
        **_tables(boards, rows),
        **_documents(boards, leaderboards, halves, assumed, damaged),
        **_figures(pictures),
        "index.html": render_page(results.name, sections, scores, profiles, styles, notes, damaged).encode(),
    }
    _replace_files(results / "report", files)
    document = {
        "tables": [_table_document(*parts) for parts in zip(boards, rows, leaderboards, strict=True)],
        "corrupt": [str(path) for path in corrupt],
        "folder": str(results / "report"),
        "files": sorted(files),
    }
    return strict(document), [[pair[0], *own] for pair, own in zip(halves, assumed, strict=True)]


def _sections(boards: list[Board], leaderboards: list[Grid]) -> list[Section]:
    sections, room = [], MOST_PAGE_ROWS
    for board, grid in zip(boards, leaderboards, strict=True):
        if room <= 0:
            break
        if len(board.rows) > room:
            board = replace(board, rows=board.rows[:room])
            grid = replace(grid, columns=[replace(own, cells=own.cells[:room]) for own in grid.columns])
        room -= len(board.rows) + 2  # a table's headings and notes weigh about two rows
        grids = [
            details.comparisons(board),
            zhou_table(board),
            *assumption_tables(board),
            details.measurements(board),
            details.tuning(board),
        ]
        sections.append(Section(board, grid, [own for own in grids if own]))
    return sections


def _add_histories(
    sections: list[Section], styles: dict[str, Style], options: Options, corrupt: list[Path]
) -> list[tuple[Board, Race]]:
    """Adds to each section what needs its runs' curves: the time to a target, and the figures."""
    most = max(5, MOST_HISTORIES // max(1, sum(len(section.board.rows) for section in sections)))

    def curves_with(board: Board, metric: str) -> dict[str, Histories]:
        rows = [row for row in board.rows if metric in row.chosen.declared]
        return {row.label: read_histories(options.results, row, most, corrupt, metric) for row in rows}

    races = []
    for position, section in enumerate(sections):
        board = section.board
        curves = {row.label: read_histories(options.results, row, most, corrupt) for row in board.rows}
        if found := race(board, curves, options.target_of(board.task)):
            section.details.append(details.time_to_target(board, found))
            races.append((board, found))
        if position < options.figures:
            section.pictures = draw_board(board, curves, partial(curves_with, board), styles)
            if (count := len(diagnostics_in(curves))) > MOST_DIAGNOSTICS:
                section.notes.append(
                    f"{MOST_DIAGNOSTICS} of {count} diagnostics have figures. `export` has all."
                )
        if fewer := [
            curves[row.label].seeds for row in board.rows if curves[row.label].seeds < len(row.seeds.done)
        ]:
            section.notes.append(
                f"In {plural(len(fewer), 'row')}, curves and times to the target come from only some of "
                f"the seeds (at least {min(fewer)}): the first with a readable history, or the largest batch."
            )
        if any(own.batch for own in curves.values()):
            section.notes.append("For a batch of seeds, the time to the target is that of its median curve.")
    return races


def _notes(boards: list[Board], sections: list[Section], drawn: int) -> list[str]:
    notes = []
    total, shown = (sum(len(board.rows) for board in own) for own in (boards, [s.board for s in sections]))
    if shown < total:
        notes.append(f"This page has {shown:,} of {total:,} rows. leaderboard.csv has them all.")
    if len(boards) > drawn:
        notes.append(f"{drawn} of {len(boards):,} tables have figures. For others, set figures= or task=.")
    return notes


def _tables(boards: list[Board], rows: list[list[dict[str, Any]]]) -> dict[str, bytes]:
    tables = {
        "leaderboard": [
            records.board_heading(board) | row for board, own in zip(boards, rows, strict=True) for row in own
        ],
        "quantiles": [record for board in boards for record in records.quantile_records(board)],
        "settings": [record for board in boards for record in records.setting_records(board)],
    }
    frames = {name: pd.DataFrame(own, columns=None if own else ["task"]) for name, own in tables.items()}
    counts = {name: "Int64" for name in ("rank", "seeds_to_tell") if name in frames["leaderboard"]}
    frames["leaderboard"] = frames["leaderboard"].astype(counts)
    return {f"{name}.csv": csv(frame) for name, frame in frames.items()}


def _documents(
    boards: list[Board],
    leaderboards: list[Grid],
    halves: list[list[Grid]],
    assumed: list[list[Grid]],
    damaged: list[str],
) -> dict[str, bytes]:
    parts = [
        f"{markdown(grid)}\nTo reproduce the rows:\n\n" + markdown_commands(row.command for row in board.rows)
        for board, grid in zip(boards, leaderboards, strict=True)
    ]
    if damaged:
        parts.append(markdown_text(f"{left_out(damaged)}.") + "\n")
    texts = {
        "leaderboard.md": "\n".join(parts),
        "leaderboard.tex": latex([grid for pair in halves for grid in pair]),
    }
    growth = [grid for board in boards if (grid := zhou_table(board))]
    for name, grids in {
        "zhou_table2": growth,
        "assumptions": [grid for own in assumed for grid in own],
    }.items():
        if grids:
            texts |= {f"{name}.md": "\n".join(map(markdown, grids)), f"{name}.tex": latex(grids)}
    return {name: text.encode() for name, text in texts.items()}


def _figures(pictures: dict[str, Picture]) -> dict[str, bytes]:
    return {
        f"figures/{name}.{suffix}": content
        for name, picture in pictures.items()
        for suffix, content in (("pdf", picture.pdf), ("png", picture.png))
    }


def _table_document(board: Board, rows: list[dict[str, Any]], grid: Grid) -> dict[str, Any]:
    ids = [list(dict.fromkeys(row.seeds.done["id"].tolist())) for row in board.rows]
    return records.board_heading(board) | {
        "metric": board.metric.name,
        "delta": board.delta,
        "notes": grid.notes,
        "assumptions": assumption_records(board),
        "rows": [row | {"run_ids": own} for row, own in zip(rows, ids, strict=True)],
    }


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """A figure or table left from an earlier report would pass for part of this one."""
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
    figures = [
        f"figures/*-{kind}.{suffix}" for kind in (*KINDS, *KINDS_IF_MEASURED) for suffix in ("pdf", "png")
    ]
    for pattern in ("zhou_table2.md", "zhou_table2.tex", "assumptions.md", "assumptions.tex", *figures):
        for path in folder.glob(pattern):
            if path.relative_to(folder).as_posix() not in files:
                with writing(path):
                    path.unlink(missing_ok=True)
