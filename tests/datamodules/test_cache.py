import errno
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from datamodules import cache, files, pixels
from datamodules.sources import DataError, identify
from tests.datamodules.samples import write_images

ARRAYS = {"a": np.arange(5), "b": np.ones(2)}

TWENTY = """
import hashlib, multiprocessing, os, sys, time
from datamodules import pixels
from datamodules.sources import identify

def slowly(source, build=pixels._build):
    os.write(1, b"built\\n")
    time.sleep(0.3)
    return build(source)

def prepare():
    source = identify("cifar10", sys.argv[1])
    together.wait()
    content = b"".join(array.tobytes() for array in pixels.load(source).values())
    os.write(1, f"{hashlib.sha256(content).hexdigest()}\\n".encode())

pixels._build = slowly
fork = multiprocessing.get_context("fork")
together = fork.Barrier(20)
for _ in range(20):
    fork.Process(target=prepare).start()
"""


def test_twenty_processes_build_once_and_all_read_the_whole(tmp_path):
    command = [sys.executable, "-c", TWENTY, write_images(tmp_path / "pets")]
    lines = subprocess.check_output(command, cwd=Path(cache.__file__).parent.parent).split()
    assert (lines.count(b"built"), len(lines), len(set(lines))) == (1, 21, 2)


def test_images_are_decoded_once_wherever_the_folder_lies(tmp_path, monkeypatch):
    first = pixels.load(identify("cifar10", write_images(tmp_path / "here")))
    monkeypatch.setattr(pixels, "decode", None)
    second = pixels.load(identify("cifar10", write_images(tmp_path / "there")))
    np.testing.assert_equal(second, first)


def test_no_damage_to_the_file_gives_other_arrays(cache_folder):
    cache.fetch("key", ARRAYS.copy)
    whole = (cache_folder / "key.npz").read_bytes()
    flipped = [whole[:at] + bytes([whole[at] ^ 0x09]) + whole[at + 1 :] for at in range(len(whole))]
    for damaged in [b"", whole[:200], whole[:-1], *flipped]:
        (cache_folder / "key.npz").write_bytes(damaged)
        np.testing.assert_equal(cache.fetch("key", ARRAYS.copy), ARRAYS)
    np.testing.assert_equal(cache.fetch("key", pytest.fail), ARRAYS)


def test_a_killed_builder_leaves_nothing_in_the_way(cache_folder):
    cache_folder.mkdir()
    (cache_folder / "key.partial").write_bytes(b"half")
    (cache_folder / "key.lock").touch()
    np.testing.assert_equal(cache.fetch("key", ARRAYS.copy), ARRAYS)
    assert not (cache_folder / "key.partial").exists()


def test_an_unwritable_cache_names_the_variable_to_set(cache_folder):
    cache_folder.touch()
    with pytest.raises(DataError, match="set ADABENCH_CACHE"):
        cache.fetch("key", ARRAYS.copy)


def test_where_the_cache_is(monkeypatch):
    monkeypatch.setenv("HOME", "/home")
    for variable, expected in [
        ("ADABENCH_CACHE", "/ADABENCH_CACHE"),
        ("XDG_CACHE_HOME", "/XDG_CACHE_HOME/adabench"),
    ]:
        monkeypatch.setenv(variable, f"/{variable}")
        assert files.cache_folder() == Path(expected)
        monkeypatch.delenv(variable)
    assert files.cache_folder() == Path("/home/.cache/adabench")


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("flock", [lambda *_: None, failing(errno.ENOSYS)], ids=["local", "unsupported"])
def test_two_builders_that_no_lock_keeps_apart_both_succeed(cache_folder, monkeypatch, flock):
    together, contents = threading.Barrier(2), cache._contents

    def once_both_have_written(archive):
        if archive.mode == "w":
            together.wait()
        return contents(archive)

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(cache, "_contents", once_both_have_written)
    with ThreadPoolExecutor() as pool:
        np.testing.assert_equal(list(pool.map(cache.fetch, ["key"] * 2, [ARRAYS.copy] * 2)), [ARRAYS] * 2)
    np.testing.assert_equal(cache.fetch("key", pytest.fail), ARRAYS)
    assert not list(cache_folder.glob("*.partial"))


def test_a_read_only_cache_gives_what_it_has_and_the_rest_is_built_in_memory(monkeypatch):
    cache.fetch("there", ARRAYS.copy)
    monkeypatch.setattr(Path, "open", failing(errno.EROFS))
    np.testing.assert_equal(cache.fetch("there", pytest.fail), ARRAYS)
    with pytest.warns(UserWarning, match="Read-only file system; set ADABENCH_CACHE"):
        np.testing.assert_equal(cache.fetch("missing", ARRAYS.copy), ARRAYS)
    with pytest.raises(DataError, match="set ADABENCH_CACHE"):
        cache.fetch("missing", ARRAYS.copy, must_store=True)
