"""Windows of bytes and of token files."""

import os

import numpy as np
import pytest
import torch
import treebank
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules import fingerprints, shards
from datamodules.errors import DataError
from datamodules.sources import identify
from datamodules.windows import WindowData

ALL = slice(None)


def shard(tokens, magic=20240520, version=1, count=None):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(tokens) if count is None else count
    return header.tobytes() + bare(tokens)


def bare(tokens, kind="<u2"):
    return np.array(tokens, kind).tobytes()


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def opened(folder, batch_size=2, seed=0, **changes):
    options = {"context": 4, "vocabulary": 5000, "validation_tokens": 10**6} | changes
    data = WindowData("ptb_bytes", folder, batch_size, seed, **options)
    data.setup()
    return data


def scored(data, split, ranks=1):
    batches = (batch for rank in range(ranks) for batch in data.evaluation(split, rank, ranks))
    return [row.tolist() for batch in batches for row in batch.targets]


def joined(data, split):
    return [token for window in scored(data, split) for token in window]


NANOGPT = {"train.bin": bare(range(100)), "val.bin": bare(range(200, 240))}


def test_the_default_is_every_byte_of_penn_treebanks_files(tmp_path):
    texts = {split: text.rstrip("\n") + "\n" for split, text in treebank.penn.items()}
    data = opened(None, context=64)
    assert bytes(joined(data, "test")) == texts["test"].encode()
    copy = filled(tmp_path, {f"ptb.{split}.txt": text.encode() for split, text in texts.items()})
    assert identify("ptb_bytes", copy).canonical


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 4000), min_size=1, max_size=4), st.integers(1, 700), st.integers(1, 3))
def test_each_token_is_scored_once_after_its_whole_window(tmp_path_factory, sizes, context, ranks):
    tokens = np.arange(sum(sizes) + context)
    parts = np.split(tokens, np.cumsum(sizes)[:-1])
    files = {f"web_test_{index}.bin": shard(part) for index, part in enumerate(parts, start=8)}
    others = {"web_train_0.bin": shard(range(2, 2000)), "web_val_0.bin": shard(range(1, 2000))}
    data = opened(
        filled(tmp_path_factory.mktemp("shards"), files | others), context=context, vocabulary=20000
    )
    expected = [tokens[start : start + context].tolist() for start in range(1, len(tokens), context)]
    assert sorted(scored(data, "test", ranks)) == expected
    assert all(torch.equal(batch.inputs + 1, batch.targets) for batch in data.evaluation("test"))


@pytest.mark.parametrize(("wanted", "end"), [(8, 209), (1000, 220)])
def test_without_a_test_file_the_test_tokens_follow_the_validation_tokens(tmp_path, wanted, end):
    data = opened(filled(tmp_path, NANOGPT), validation_tokens=wanted)
    assert joined(data, "val") == list(range(201, end))
    assert joined(data, "test") == list(range(end, 2 * end - 201))


def test_in_order_reads_on_across_shards_and_starts_again(tmp_path):
    files = {"a_train_9.bin": shard(range(11)), "a_train_10.bin": shard(range(11, 20))}
    data = opened(filled(tmp_path, files | {"a_val_0.bin": shard(range(9))}), in_order=True)
    assert data.steps_per_epoch == 2
    assert data.batch(1, ALL).inputs.tolist() == [[8, 9, 10, 11], [12, 13, 14, 15]]
    assert data.batch(2, slice(1, 2)).targets.tolist() == [[5, 6, 7, 8]]
    drawn = {data.draw(np.random.default_rng(seed), ALL).inputs[0, 0].item() for seed in range(20)}
    assert drawn == {0, 8}


def test_random_windows_reach_every_place_and_follow_the_seed(tmp_path):
    data = opened(filled(tmp_path, NANOGPT), batch_size=20)
    assert {start for step in range(60) for start in data.batch(step, ALL).inputs[:, 0].tolist()} == {
        *range(96)
    }
    assert torch.equal(data.batch(3, slice(5, 9)).targets, data.batch(3, ALL).inputs[5:9] + 1)
    assert not torch.equal(data.batch(3, ALL).inputs, opened(tmp_path, 20, seed=1).batch(3, ALL).inputs)


def test_the_end_of_loose_text_is_held_out(tmp_path):
    files = {"a.txt": b"x" * 179, "b/c.MD": b"123456789\nabcdefghi\n", ".notes.txt": b"no", "d.png": b"\0"}
    files |= {"readme.md": b"no", "z_copy.txt": files["a.txt"]}
    data = opened(filled(tmp_path, files))
    assert [bytes(joined(data, split)) for split in ("val", "test")] == [b"123456789\n", b"abcdefghi\n"]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: text + "\n\n",
        lambda text: text.replace("é", "e\u0301"),
    ],
)
def test_text_as_editors_save_it_is_the_clean_text(tmp_path, saved):
    text = "A café,\n\n  indented.\n" * 9
    clean = opened(filled(tmp_path / "clean", {"input.txt": text.encode()}))
    other = opened(filled(tmp_path / "other", {"INPUT.TXT": saved(text).encode()}))
    assert other.source.fingerprint == clean.source.fingerprint
    assert scored(other, "test") == scored(clean, "test")


def test_the_fingerprint_is_that_of_the_tokens(tmp_path):
    headed = {"x_train_0.bin": shard(range(100)), "x_val_0.bin": shard(range(200, 240))}
    folders = [NANOGPT, headed, NANOGPT | {"train.bin": bare([*range(99), 0])}]
    first, same, other = (
        identify("tokens", filled(tmp_path / str(n), each)) for n, each in enumerate(folders)
    )
    assert first.fingerprint == same.fingerprint != other.fingerprint


def test_token_files_are_read_whole_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_SECONDS", -1)
    identify("tokens", filled(tmp_path, NANOGPT))
    monkeypatch.delattr(shards, "_scanned")
    assert opened(tmp_path).steps_per_epoch == 12


def test_without_a_writable_cache_a_process_reads_each_file_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_SECONDS", -1)
    monkeypatch.setenv("ADABENCH_CACHE", str(filled(tmp_path, {"a file": b""}) / "a file"))
    read, scanned = [], shards._scanned
    monkeypatch.setattr(shards, "_scanned", lambda path, at: read.append(path.name) or scanned(path, at))
    first = opened(filled(tmp_path, NANOGPT)).source
    assert sorted(read) == ["train.bin", "val.bin"]
    assert opened(filled(tmp_path, {"train.bin": bare(range(90))})).source != first
    assert read[2:] == ["train.bin"]


@pytest.mark.parametrize("dataset", ["ptb", "ptb_bytes"])
def test_val_txt_is_the_validation_text_of_words_and_of_bytes(tmp_path, dataset):
    texts = {"train.txt": b"a b\n", "test.txt": b"b\n"}
    folders = (filled(tmp_path / name, texts | {f"{name}.txt": b"a\n"}) for name in ("val", "valid"))
    short, long = (identify(dataset, folder).fingerprint for folder in folders)
    assert short == long


def test_a_file_that_changes_during_the_run_is_not_scored(tmp_path):
    data = opened(filled(tmp_path, NANOGPT))
    data.batch(0, ALL)
    os.utime(tmp_path / "train.bin", (1, 1))
    with pytest.raises(DataError, match=r"train.bin changed during the run"):
        scored(data, "val")


VALID = {"w_val_0.bin": shard(range(40))}
LINES = b"some text\n" * 9


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (VALID | {"w_train_1.bin": shard(range(50), magic=7)}, "w_train_1.bin does not start with a shard's"),
        (VALID | {"w_train_1.bin": b"<p>"}, "w_train_1.bin does not start with a shard's"),
        (VALID | {"w_train_1.bin": shard(range(50), version=7)}, "w_train_1.bin is a shard of version 7"),
        (VALID | {"w_train_1.bin": shard(range(50), count=60)}, "w_train_1.bin has 1,124 bytes.*need 1,144"),
        (VALID | {"w_train_1.bin": shard([])}, "w_train_1.bin has no tokens"),
        (VALID | {"w_train_1.bin": shard([5000] * 50)}, "w_train_1.bin has the token 5000.*vocabulary=5001"),
        (
            VALID | {"w_train_1.bin": shard([1]), "x_train_2.bin": shard([1])},
            "x_train_2.bin does not follow w_",
        ),
        (VALID, "has no train.bin"),
        (NANOGPT | {"train.bin": b"abc"}, "train.bin has an odd number of bytes"),
        (NANOGPT | {"train.bin": bare(range(100), "<i4")}, "train.bin holds numbers of more than 16 bits"),
        (NANOGPT | {"train.bin": bare(range(100), "<i8")}, "train.bin holds numbers of more than 16 bits"),
        (NANOGPT | {"train.bin": bare(range(6))}, "train.bin has 5 tokens to predict, too few for one batch"),
        (
            NANOGPT | {"val.bin": bare(range(8))},
            "val.bin has 7 tokens to predict, and a context of 4 needs 8",
        ),
        (
            VALID | {"w_train_1.bin": shard([1]), "w_train_3.bin": shard([1])},
            "3.bin does not follow w_train_1",
        ),
        (VALID | {"w_train_1.bin": shard(range(40))}, "w_val_0.bin has the same tokens as w_train_1.bin"),
        (NANOGPT | {"test_set.bin": bare([1])}, "test_set.bin is not named as"),
        (NANOGPT | {"train.bin": b"\x93NUMPY" + bare(range(99))}, "train.bin is in numpy.save's format"),
        ({"train.txt": 2 * LINES, "val.txt": LINES, "test.txt": b"a"}, "test.txt has 2 tokens to predict"),
        (
            {"train.txt": LINES, "valid.txt": b"other", "test.txt": LINES},
            "test.txt is the training text again",
        ),
        ({"train.txt": LINES, "wiki.test.txt": LINES}, "has train.txt but no valid.txt"),
        ({"train/a.txt": LINES, "Test/b.txt": LINES}, "train/a.txt and Test/b.txt, which look like splits"),
        ({"training_01.md": LINES, "val_data.txt": LINES}, "which look like splits"),
        ({"book.txt": b"caf\xe9"}, "book.txt, line 1, is not UTF-8"),
        (
            {"notes.md": LINES, "wiki.tokens": 2 * LINES},
            "mostly files that are not read, such as wiki.tokens",
        ),
        ({"README.md": LINES}, "has no data"),
    ],
)
def test_faulty_data_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(DataError, match=message) as refusal:
        opened(filled(tmp_path, files))
    assert "\n" not in str(refusal.value)
