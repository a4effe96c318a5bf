"""Checks claims, and writes each one's figure and numbers as soon as it is done."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.launch.process_setup import keeping_freed_memory
from bench.results.files import replacing, write_json, writing
from bench.theory.claim import Claim
from bench.theory.figures import draw
from bench.theory.findings import Finding
from bench.theory.loading import in_one_line


def verify(claims: dict[str, Claim], seeds: int, folder: Path) -> Iterator[tuple[Finding, dict[str, Any]]]:
    """Each claim's finding, and that as a JSON document."""
    for claim in claims.values():
        with in_one_line():
            claim.check_setup()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, claim in claims.items():
        stem = name.replace(":", "_")
        figure = folder / f"{stem}.png"
        with in_one_line(), keeping_freed_memory():
            finding = claim.check(seeds)
        with replacing(figure) as file:
            draw(claim.statement, finding, file)
        document = {"name": name, "statement": claim.statement, **finding.to_json(), "figure": str(figure)}
        write_json(folder / f"{stem}.json", document)
        yield finding, document
