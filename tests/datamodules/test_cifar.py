import dataclasses
import functools
import hashlib
import pickle
import re
import socket
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from torchvision.datasets import CIFAR10, CIFAR100

from bench.sweeps.result import Launch
from datamodules import cifar, pixels
from datamodules.sources import DataError, identify
from tests.sweeps.commands import call

TORCHVISION = {"cifar10": CIFAR10, "cifar100": CIFAR100}
PUBLISHED = dict(cifar.RELEASES)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture(params=TORCHVISION)
def name(request):
    return request.param


@pytest.fixture
def served(name, tmp_path, monkeypatch):
    """A folder with a small release in the canonical format, packed and unpacked, served on loopback."""
    release, rng, folder = PUBLISHED[name], np.random.default_rng(0), tmp_path / "served"
    (unpacked := folder / release.unpacked).mkdir(parents=True)
    for member in release.members:
        batch = {"data": rng.integers(256, size=(20, 3072), dtype=np.uint8), "coarse_labels": [0] * 20}
        batch[{"cifar10": "labels", "cifar100": "fine_labels"}[name]] = [0, 1] * 10
        (unpacked / member).write_bytes(pickle.dumps(batch, protocol=2))
    with tarfile.open(folder / release.archive, "w:gz") as archive:
        archive.add(unpacked, release.unpacked)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    small = dataclasses.replace(
        release,
        url=f"http://127.0.0.1:{server.server_port}/{release.archive}",
        md5=md5(folder / release.archive),
        train={member: md5(unpacked / member) for member in release.train},
        test={member: md5(unpacked / member) for member in release.test},
    )
    monkeypatch.setitem(cifar.RELEASES, name, small)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield folder
    server.shutdown()
    server.server_close()


def test_the_checksums_are_torchvisions(name):
    ours, theirs = PUBLISHED[name], TORCHVISION[name]
    assert (ours.archive, ours.md5, ours.unpacked) == (theirs.filename, theirs.tgz_md5, theirs.base_folder)
    assert [list(ours.train.items()), ours.test] == [
        list(map(tuple, theirs.train_list)),
        dict(theirs.test_list),
    ]


def test_a_download_gives_what_torchvision_reads(name, served):
    class Small(TORCHVISION[name]):
        train_list, test_list = (
            list(getattr(cifar.RELEASES[name], split).items()) for split in ("train", "test")
        )

        def _load_meta(self):
            pass

    arrays, train, test = pixels.load(identify(name, None)), Small(served), Small(served, train=False)
    np.testing.assert_equal((arrays["test_images"], arrays["test_labels"]), (test.data, test.targets))
    ours = [
        pair
        for s in ("train", "val")
        for pair in zip(arrays[f"{s}_labels"], map(bytes, arrays[f"{s}_images"]), strict=True)
    ]
    assert sorted(ours) == sorted(zip(train.targets, map(bytes, train.data), strict=True))
    assert np.bincount(arrays["val_labels"]).tolist() == [len(train) // 20] * 2


@pytest.mark.parametrize("form", ["packed", "beside", "inside"])
def test_a_folder_with_the_release_is_canonical_and_is_not_written_to(name, served, form):
    release = cifar.RELEASES[name]
    if form != "packed":
        (served / release.archive).unlink()
    before = sorted(served.rglob("*"))
    source = identify(name, served / release.unpacked if form == "inside" else served)
    assert (source.label, source.fingerprint) == (name, identify(name, None).fingerprint)
    assert pixels.load(source)["test_images"].shape == (20, 32, 32, 3)
    assert sorted(served.rglob("*")) == before


def test_truncated_missing_and_mixed_up_files_are_refused(name, served):
    release = cifar.RELEASES[name]
    with pytest.raises(DataError, match=f"holds {name}, not"):
        identify(next(other for other in PUBLISHED if other != name), served)
    archive = served / release.archive
    archive.write_bytes(archive.read_bytes()[:1000])
    with pytest.raises(DataError, match=r"tar\.gz is truncated"):
        identify(name, served)
    with pytest.raises(DataError, match=r"cannot download .* data=<folder>"):
        pixels.load(identify(name, None))
    archive.unlink()
    (served / release.unpacked / next(iter(release.test))).unlink()
    with pytest.raises(DataError, match="is missing"):
        identify(name, served)


def test_an_altered_file_is_never_unpickled(name, served, monkeypatch):
    release = cifar.RELEASES[name]
    source = identify(name, served / release.unpacked)
    (served / release.unpacked / next(iter(release.train))).write_bytes(pickle.dumps("altered"))
    monkeypatch.setattr(pickle, "loads", pytest.fail)
    with pytest.raises(DataError, match="altered"):
        pixels.load(source)


@pytest.mark.parametrize("silent", [False, True], ids=["refusing", "silent"])
def test_no_network_gives_one_line_that_says_what_to_do(monkeypatch, silent):
    with socket.socket() as host:
        host.bind(("127.0.0.1", 0))
        if silent:
            host.listen()
        url = f"http://127.0.0.1:{host.getsockname()[1]}/cifar-10-python.tar.gz"
        monkeypatch.setitem(cifar.RELEASES, "cifar10", dataclasses.replace(PUBLISHED["cifar10"], url=url))
        monkeypatch.setattr(cifar, "DOWNLOAD_TIMEOUT_SECONDS", 0.1)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(DataError, match=r"^cannot download .* pass data=<folder>$"):
            pixels.load(identify("cifar10", None))
    assert socket.getdefaulttimeout() is None


def test_data_is_cached_before_anything_is_submitted(name, served, tmp_path, cache_folder, monkeypatch):
    cached_at_submission = []

    def launch(*_):
        cached_at_submission.append(len(list(cache_folder.glob("*.npz"))))
        return Launch(jobs=["1"])

    monkeypatch.setattr("slurm.client.require", lambda _: None)
    monkeypatch.setattr("slurm.launcher.Slurm.launch", launch)
    sweep = ("sweep", tmp_path / "results", f"task={name}", "launcher=slurm")
    archive = served / cifar.RELEASES[name].archive
    hidden = archive.rename(served / "hidden")
    assert "cannot download" in call(*sweep).errors
    assert not cached_at_submission and not (tmp_path / "results").exists()
    hidden.rename(archive)
    assert re.search(rf"downloading {archive.name}: (\d+)/\1 kB", call(*sweep).errors)
    assert cached_at_submission == [1]
    monkeypatch.setattr(pixels, "_build", pytest.fail)
    assert len(pixels.load(identify(name, None))["test_labels"]) == 20
