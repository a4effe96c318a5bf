"""Checks claims, and writes each one's figure and numbers as soon as it is done."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.results.files import replacing, write_json, writing
from bench.theory.figures import draw
from bench.theory.findings import Claim, Finding


def verify(claims: dict[str, Claim], seeds: int, folder: Path) -> Iterator[tuple[Finding, dict[str, Any]]]:
    """Each claim's finding, and that as a JSON document."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, claim in claims.items():
        finding, figure = claim.check(seeds), folder / f"{name}.png"
        with replacing(figure) as file:
            draw(claim.statement, finding, file)
        document = {"name": name, "statement": claim.statement, **finding.to_json(), "figure": str(figure)}
        write_json(folder / f"{name}.json", document)
        yield finding, document
