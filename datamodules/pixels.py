"""An image data set as arrays: decoded, split and cached."""

import functools

import numpy as np

from datamodules import cache, cifar, classfolders, files
from datamodules.decoding import SIDE, decode
from datamodules.errors import reading
from datamodules.progress import ProgressBar, no_bar
from datamodules.sources import Source

VERSION = 1  # goes up when the arrays made from the same files change

Labelled = tuple[np.ndarray, np.ndarray]


@functools.lru_cache(maxsize=2)
def load(source: Source) -> cache.Arrays:
    """`<split>_images` (uint8 [n, 32, 32, 3]), `<split>_labels`, and train's `mean` and `std`."""
    cache.loads.append(functools.partial(load, source))
    return cache.fetch(_key(source), lambda: _build(source))


def prepare(source: Source, bar: ProgressBar) -> None:
    """Makes sure that `load` will find the arrays in the cache."""
    cache.fetch(_key(source), lambda: _build(source, bar), must_store=True)


def _key(source: Source) -> str:
    return f"images-{VERSION}-{source.fingerprint}"


def _build(source: Source, bar: ProgressBar = no_bar) -> cache.Arrays:
    with reading():
        (images, labels), test = (_read_cifar if source.canonical else _read_class_folders)(source, bar)
    held_out = _held_out(labels)
    splits = {
        "train": (images[~held_out], labels[~held_out]),
        "val": (images[held_out], labels[held_out]),
        "test": test,
    }
    arrays = _statistics(splits["train"][0])
    for split, labelled in splits.items():
        arrays[f"{split}_images"], arrays[f"{split}_labels"] = labelled
    return arrays


def _read_cifar(source: Source, bar: ProgressBar) -> list[Labelled]:
    release = cifar.RELEASES[source.dataset]
    copy = cifar.locate(release, source.folder) if source.folder else None
    contents = cifar.read(release, copy or cifar.download(release, files.cache_folder(), bar))
    splits = []
    for names in (release.train, release.test):
        planes = np.concatenate([contents[name]["data"] for name in names]).reshape(-1, 3, SIDE, SIDE)
        labels = np.concatenate([contents[name][release.label_key] for name in names], dtype=np.int64)
        splits.append((np.ascontiguousarray(planes.transpose(0, 2, 3, 1)), labels))
    return splits


def _read_class_folders(source: Source, bar: ProgressBar) -> list[Labelled]:
    assert source.folder is not None
    splits = []
    for split, entries in classfolders.entries(classfolders.listing(source.folder)).items():
        images = np.empty((len(entries), SIDE, SIDE, 3), dtype=np.uint8)
        with bar(f"decoding {source.label}/{split}", "images") as show:
            for row, entry in enumerate(entries):
                images[row] = decode(entry.path)
                show(row + 1, len(entries))
        splits.append((images, np.array([entry.label for entry in entries], dtype=np.int64)))
    source.check_unchanged()
    return splits


def _held_out(labels: np.ndarray) -> np.ndarray:
    """Every tenth image in order of class: balanced, and the same under every seed and NumPy version."""
    period = classfolders.HELD_OUT_ONE_IN
    mask = np.zeros(len(labels), dtype=bool)
    mask[np.argsort(labels, kind="stable")[period - 1 :: period]] = True
    return mask


def _statistics(images: np.ndarray) -> cache.Arrays:
    """Each channel's mean and standard deviation, from histograms, to avoid a float copy of the data."""
    counts = np.zeros((3, 256))
    for start in range(0, len(images), 1024):
        counts += [np.bincount(images[start : start + 1024, ..., c].ravel(), minlength=256) for c in range(3)]
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256)
    mean = shares @ levels
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return {"mean": mean.astype(np.float32), "std": np.where(std > 0, std, 1).astype(np.float32)}
