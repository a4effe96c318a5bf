"""Runs and histories as CSV or Parquet."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bench.reports.spreadsheet import csv
from bench.results.diagnostics import OF_THE_EXPORT
from bench.results.files import replacing, to_json
from bench.results.folder import CorruptError, RunFolder
from bench.results.table import numbers, read_results

KEYS = list(OF_THE_EXPORT)
CHUNK_ROWS = 50_000


def export(results: Path, output: Path, suffix: str) -> dict[str, Any]:
    """Writes runs.<suffix>, a row a seed, and histories.<suffix>, a row a step of a run."""
    found = read_results(results)
    table, corrupt = found.table(), found.corrupt
    for name in table.columns[table.dtypes == "object"]:
        table[name] = table[name].map(_as_text, na_action="ignore")
    paths = {name: output / f"{name}.{suffix}" for name in ("runs", "histories")}
    with replacing(paths["runs"]) as file:
        file.write(csv(table) if suffix == "csv" else table.to_parquet(index=False))

    runs = (
        table.loc[table["status"] != "pending", KEYS]
        .drop_duplicates("id")
        .astype({"seed": int, "batch_seeds": int})
    )
    # Histories can outgrow memory, so they are read twice: first to learn their columns.
    names: dict[str, None] = {"step": None}
    for chunk in _histories(results, runs, corrupt):
        names |= dict.fromkeys(chunk.columns.drop("id"))
    empty = pd.DataFrame(columns=["id", *names])
    chunks = (_widen(chunk, runs, list(names)) for chunk in chain([empty], _histories(results, runs, [])))
    with replacing(paths["histories"]) as file:
        if suffix == "csv":
            file.writelines(csv(chunk, header=position == 0) for position, chunk in enumerate(chunks))
        else:
            _write_parquet(file, chunks, list(names))
    return {"runs": len(table), "files": list(map(str, paths.values())), "corrupt": list(map(str, corrupt))}


def _as_text(value: Any) -> str:
    """A column has one type, but a setting may be a list, or of another type in another optimizer."""
    return value if isinstance(value, str) else to_json(value)


def _histories(results: Path, runs: pd.DataFrame, corrupt: list[Path]) -> Iterator[pd.DataFrame]:
    rows: list[dict[str, Any]] = []
    for run_id in runs["id"]:
        folder = RunFolder.of(results, run_id)
        try:
            rows += [numbers(row) | {"step": int(row["step"]), "id": run_id} for row in folder.read_history()]
        except (CorruptError, OSError, KeyError, TypeError, AttributeError):
            corrupt.append(folder.path / "history.jsonl")
        if len(rows) >= CHUNK_ROWS:
            yield pd.DataFrame(rows)
            rows = []
    if rows:
        yield pd.DataFrame(rows)


def _widen(chunk: pd.DataFrame, runs: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    typed = chunk.reindex(columns=["id", *names]).astype(dict.fromkeys(names, float) | {"step": int})
    return runs.merge(typed, on="id")


def _write_parquet(file: IO[bytes], chunks: Iterator[pd.DataFrame], names: list[str]) -> None:
    types = dict.fromkeys(KEYS, pa.string()) | dict.fromkeys(names, pa.float64())
    schema = pa.schema(types | dict.fromkeys(["seed", "batch_seeds", "step"], pa.int64()))
    with pq.ParquetWriter(file, schema) as writer:
        for chunk in chunks:
            writer.write_table(pa.Table.from_pandas(chunk, schema, preserve_index=False))
