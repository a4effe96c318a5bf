"""The same data in the forms that the suite and the plain scripts read."""

from pathlib import Path

import numpy as np
import treebank
from PIL import Image

from datamodules import pixels
from datamodules.sources import identify

CUT_LINES = 60  # of validation and of test text
CUT_IMAGES = {"train": 1500, "test": 100}


def text(scratch: Path, is_cut: bool) -> Path:
    """Penn Treebank's three files."""
    folder = scratch / ("cut" if is_cut else "whole")
    folder.mkdir(exist_ok=True)
    for split, content in treebank.penn.items():
        lines = content.rstrip("\n").split("\n")[: CUT_LINES if is_cut and split != "train" else None]
        (folder / f"{split}.txt").write_text("\n".join(lines) + "\n")
    return folder


def images(scratch: Path, folder: Path | None, is_cut: bool) -> tuple[Path | None, Path]:
    """The folder for `data=`, and a file of its arrays. Reading it here also fills the suite's cache."""
    arrays = pixels.load(identify("cifar10", folder))
    if is_cut:
        folder = scratch / "images"
        for split, count in CUT_IMAGES.items():
            labels = arrays[f"{split}_labels"]
            for index in np.random.default_rng(0).choice(len(labels), count, replace=False):
                (place := folder / split / str(labels[index])).mkdir(parents=True, exist_ok=True)
                Image.fromarray(arrays[f"{split}_images"][index]).save(place / f"{index}.png")
        arrays = pixels.load(identify("cifar10", folder))
    np.savez(scratch / "images.npz", **arrays)
    return folder, scratch / "images.npz"
