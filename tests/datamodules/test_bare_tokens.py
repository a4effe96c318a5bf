"""Token files with no header: real ones are read, and other things under their names are refused."""

import collections
import gzip
import io

import numpy as np
import pytest
import torch
import treebank

from datamodules import shards
from datamodules.errors import DataError
from tests.datamodules.test_windows import bare, filled, shard

TEXT = treebank.penn["train"][:1_200_000]
RNG = np.random.default_rng(0)
BYTES = np.frombuffer(TEXT.encode(), np.uint8).astype(int)
CHARACTERS = np.unique(BYTES, return_inverse=True)[1]
RANKS = {word: rank for rank, (word, _) in enumerate(collections.Counter(TEXT.split()).most_common())}
WORDS = np.array([RANKS[word] for word in TEXT.split()])
ZIPF = (50257 ** RNG.random(200_000)).astype(int)
FOUR = RNG.integers(4, size=200_000)
REAL = {
    "characters": CHARACTERS,
    "bytes": BYTES,
    "bytes with a large end token": np.where(BYTES == 10, 50256, BYTES),
    "characters at high ids": CHARACTERS + 0xC400,
    "words by frequency": WORDS,
    "words in any order": RNG.permutation(65536)[WORDS],
    "300 words": WORDS % 300,
    "Zipf's law on GPT-2's vocabulary": ZIPF,
    "two symbols": FOUR % 2,
    "four symbols": FOUR,
    **{f"uniform on {size}": RNG.integers(size, size=200_000) for size in (257, 4096, 50257, 65536)},
    **{f"padded with {pad}": np.where(np.arange(len(ZIPF)) % 64 < 4, ZIPF, pad) for pad in (0, 256, 50256)},
}
LENGTHS = pytest.mark.parametrize("length", [600, 200_000])


def training_file(folder, content):
    return shards.find(filled(folder, {"train.bin": content, "val.bin": bare([1, 2, 3])}))["train"][0]


def assert_refused(folder, content, cause):
    with pytest.raises(DataError, match=f"train.bin {cause}") as refusal:
        training_file(folder, content)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("length", [3, 64, 600, 200_000])
@pytest.mark.parametrize("name", REAL)
def test_real_tokens_are_read(tmp_path, name, length):
    tokens = REAL[name][:length]
    assert shards.Joined([training_file(tmp_path, bare(tokens))])[:].tolist() == tokens.tolist()


@LENGTHS
@pytest.mark.parametrize("name", ["characters", "bytes", "two symbols", "four symbols"])
def test_8_bit_tokens_are_refused(tmp_path, name, length):
    assert_refused(tmp_path, bare(REAL[name][:length], "u1"), "holds 8-bit numbers or text")


@pytest.mark.parametrize("first_letter", [0x430, 0x4E00], ids=["two bytes", "three bytes"])
def test_text_in_other_scripts_is_refused(tmp_path, first_letter):
    text = TEXT.translate({ord("a") + place: first_letter + place for place in range(26)})
    assert_refused(tmp_path, text.encode()[:100_000], "holds 8-bit numbers or text")


@LENGTHS
@pytest.mark.parametrize("kind", ["<i4", ">i4", "<i8", ">i8"])
@pytest.mark.parametrize("tokens", [FOUR % 2, CHARACTERS, ZIPF, 4 * ZIPF], ids=["2", "50", "50k", "200k"])
def test_wider_tokens_are_refused(tmp_path, tokens, kind, length):
    assert_refused(tmp_path, bare(tokens[:length], kind), "holds numbers of more than 16 bits")


@LENGTHS
@pytest.mark.parametrize("tokens", [FOUR, CHARACTERS, WORDS, ZIPF], ids=["4", "50", "10k", "50k"])
def test_big_endian_tokens_are_refused(tmp_path, tokens, length):
    assert_refused(tmp_path, bare(tokens[:length], ">u2"), "holds big-endian numbers")


def test_a_big_endian_shard_is_refused(tmp_path):
    header = bare([20240520, 1, len(ZIPF), *[0] * 253], ">i4")
    assert_refused(tmp_path, header + bare(ZIPF, ">u2"), "is a big-endian shard")


@pytest.mark.parametrize(
    ("save", "form"),
    [
        (np.save, "numpy.save's"),
        (np.savez, "the zip"),
        (lambda file, tokens: torch.save(torch.tensor(tokens), file), "the zip"),
        (lambda file, tokens: file.write(gzip.compress(tokens.tobytes())), "gzip's"),
    ],
)
def test_a_renamed_container_is_refused(tmp_path, save, form):
    save(file := io.BytesIO(), WORDS[:1000].astype("<u2"))
    assert_refused(tmp_path, file.getvalue(), f"is in {form} format")


def test_a_header_vouches_for_tokens_that_look_like_bytes(tmp_path):
    assert training_file(tmp_path, shard(np.frombuffer(TEXT[:2000].encode(), "<u2"))).size == 1000
