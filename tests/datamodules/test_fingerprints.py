import hashlib
import os
import time

import pytest

from datamodules import corpus, files, fingerprints
from datamodules.sources import identify
from tests.datamodules.samples import write_corpus, write_images
from tests.waiting import wait_until


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_SECONDS", -60)


@pytest.fixture
def reads(monkeypatch):
    """The files whose content is read."""
    paths = []
    for module, name in [(files, "md5"), (corpus, "lines_of")]:
        read = getattr(module, name)
        monkeypatch.setattr(module, name, lambda path, read=read: paths.append(path) or read(path))
    return paths


@pytest.fixture(params=["ptb", "cifar10", "any"])
def data(request, tmp_path):
    """A kind of data, a folder of it, and one of its files."""
    if request.param == "ptb":
        return "ptb", write_corpus(tmp_path / "data"), tmp_path / "data/train.txt"
    return request.param, write_images(tmp_path / "data"), tmp_path / "data/train/cat/0.png"


def test_untouched_files_are_read_once(data, settled, reads):
    first = identify(*data[:2])
    assert reads
    reads.clear()
    assert (identify(*data[:2]), reads) == (first, [])


def test_an_edit_that_keeps_the_size_and_the_date_is_noticed(data, settled):
    dataset, folder, file = data
    first, before = identify(dataset, folder), file.stat()
    wait_until(lambda: time.time() > before.st_ctime + 0.02)
    with file.open("r+b") as opened:
        opened.write(b"z")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert identify(dataset, folder).fingerprint != first.fingerprint


def test_images_that_come_go_or_change_class_are_noticed(tmp_path, settled):
    folder = write_images(tmp_path / "pets")
    seen = [identify("cifar10", folder)]
    for change in (
        lambda: (folder / "train/cat/new.png").write_bytes(b"new"),
        lambda: (folder / "train/cat/1.png").unlink(),
        lambda: (folder / "train/cat/2.png").rename(folder / "train/dog/moved.png"),
        lambda: [(folder / split / "cat").rename(folder / split / "lynx") for split in ("train", "test")],
    ):
        change()
        seen.append(identify("cifar10", folder))
    assert len({source.fingerprint for source in seen}) == 5


def test_files_that_were_just_written_are_read_every_time(data, reads, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_SECONDS", 3600)
    identify(*data[:2])
    reads.clear()
    identify(*data[:2])
    assert reads


@pytest.mark.parametrize("damage", [b"", b"abcd", b"\0" * 32, b"\xff" * 32])
def test_a_damaged_note_is_not_believed(tmp_path, cache_folder, settled, damage):
    first = identify("ptb", write_corpus(tmp_path / "data"))
    (note,) = (cache_folder / "fingerprints").iterdir()
    note.write_bytes(damage)
    assert identify("ptb", tmp_path / "data") == first


def test_a_fingerprint_is_of_the_content_and_needs_no_cache(tmp_path, cache_folder, settled):
    cache_folder.touch()
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("abc")
    by_hand = hashlib.sha256(b"'a'/900150983cd24fb0d6963f7d28e17f72").hexdigest()[:32]  # RFC 1321's "abc"
    assert identify("any", tmp_path / "data").fingerprint == by_hand
