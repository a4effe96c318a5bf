import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from datamodules import corpus
from datamodules.sources import DataError
from datamodules.text import TextData
from tests.datamodules.samples import ALL, counting_corpus, ready, write_corpus

SIZE = 1003


@pytest.fixture
def counting(tmp_path):
    folder = counting_corpus(tmp_path / "counting", SIZE)
    return lambda seed=0, batch_size=4, length=10: ready(TextData(folder, batch_size, seed, length))


def scored(data, split, ranks=1):
    """Each stream as (inputs, targets) without padding."""
    streams = []
    for rank in range(ranks):
        batches = list(data.evaluation(split, rank, ranks))
        assert [batch.fresh for batch in batches] == [step == 0 for step in range(len(batches))]
        assert all((batch.targets != -100).any() for batch in batches)
        if batches:
            inputs, targets = (torch.cat([batch[part] for batch in batches], dim=1) for part in (0, 1))
            streams += [
                (x[y != -100].tolist(), y[y != -100].tolist()) for x, y in zip(inputs, targets, strict=True)
            ]
    return streams


def test_ptb_has_its_published_counts_and_unigram_perplexity():
    data = ready(TextData(None, 20, 0, 70))
    assert (data.vocabulary_size, len(data.tensors["train"]), data.steps_per_epoch) == (10_000, 929_589, 663)
    val, test = (
        [word for _, targets in scored(data, split) for word in targets] for split in ("val", "test")
    )
    assert (len(val), len(test)) == (73_760, 82_430)
    unigram = data.tensors["train"].bincount().double() / 929_589
    assert unigram[test].log().mean().neg().exp().item() == pytest.approx(639.3, abs=0.05)
    assert len(scored(data, "test")) == 32
    assert sorted(scored(data, "test", ranks=5)) == sorted(scored(data, "test"))


def test_ptb_is_parsed_once_a_process():
    first, second = (ready(TextData(None, 20, seed, 20)).tensors["train"] for seed in (0, 1))
    assert first.data_ptr() == second.data_ptr()


def test_streams_are_contiguous_and_an_epoch_repeats_no_token(counting):
    data = counting()
    assert data.steps_per_epoch == 25
    batches = [data.batch(index, ALL) for index in range(25, 51)]
    assert [batch.fresh for batch in batches] == [True, *[False] * 24, True]
    inputs, targets = (torch.cat([batch[part] for batch in batches[:25]], dim=1) for part in (0, 1))
    assert (inputs.dtype, inputs.shape) == (torch.int64, (4, 250))
    assert torch.equal(targets, (inputs + 1) % SIZE)
    assert torch.equal(inputs[:, 1:], targets[:, :-1])
    assert len(inputs.unique()) == 1000


def test_a_drawn_window_follows_its_context_and_starts_anywhere(counting):
    data, rng = counting(), np.random.default_rng(0)
    draws = [data.draw(rng, ALL) for _ in range(1000)]
    for batch in draws[:100]:
        assert batch.fresh
        assert batch.context.shape == (4, 35)
        text = torch.cat([batch.context, batch.inputs, batch.targets[:, -1:]], dim=1)
        assert (text.diff(dim=1) % SIZE == 1).all()
        assert (text.diff(dim=0) % SIZE == 250).all()
    starts = [batch.inputs[0, 0].item() for batch in draws]
    assert chisquare(np.histogram(starts, bins=17, range=(0, SIZE))[0]).pvalue > 0.001
    assert counting(length=50).draw(rng, ALL).context.shape == (4, 50)


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_each_token_is_scored_once_after_its_predecessor(counting, ranks):
    streams = scored(counting(seed=ranks, batch_size=ranks), "val", ranks)
    assert sorted(streams) == sorted(scored(counting(), "val"))
    pairs = sorted(pair for inputs, targets in streams for pair in zip(inputs, targets, strict=True))
    assert pairs == [(word, (word + 1) % SIZE) for word in range(SIZE)]
    assert scored(counting(), "test", ranks) == [([0, 1, 2], [1, 2, 0])]


def test_new_words_are_the_corpus_own_unk(tmp_path):
    data = ready(TextData(write_corpus(tmp_path, "a <unk> b\n", "b new\n", "other a\n"), 1, 0, 1))
    assert data.vocabulary_size == 4
    assert [data.tensors[split].tolist() for split in ("train", "val", "test")] == [
        [1, 2, 3, 0],
        [3, 2, 0],
        [2, 1, 0],
    ]


def test_without_unk_in_train_the_words_seen_once_teach_it(tmp_path):
    data = ready(TextData(write_corpus(tmp_path, "a once b a b\n", "b new <unk>\n", "once a\n"), 1, 0, 1))
    assert data.vocabulary_size == 4
    numbers = [data.tensors[split].tolist() for split in ("train", "val", "test")]
    assert numbers == [[1, 3, 2, 1, 2, 0], [2, 3, 3, 0], [3, 1, 0]]


def test_without_new_words_the_vocabulary_is_that_of_train(tmp_path):
    data = ready(TextData(write_corpus(tmp_path), 1, 0, 1))
    assert (data.vocabulary_size, data.tensors["train"].tolist()) == (4, [1, 2, 0, 2, 3, 1, 0])


def test_a_text_too_short_for_a_batch_is_refused_each_time(tmp_path):
    data = TextData(write_corpus(tmp_path), 2, 0, 4)
    for _ in range(2):
        with pytest.raises(DataError, match=r"7 training tokens.*lower batch_size"):
            data.setup("fit")


def test_a_text_edited_after_it_was_identified_is_refused(tmp_path):
    data = TextData(write_corpus(tmp_path), 1, 0, 1)
    write_corpus(tmp_path, train="a b c d\n")
    with pytest.raises(DataError, match="changed"):
        data.setup("fit")


def test_val_txt_serves_only_where_there_is_no_valid_txt(tmp_path):
    (tmp_path / "val.txt").write_text("short name")
    assert list(corpus.sentences(tmp_path, "valid")) == [["short", "name"]]
    (tmp_path / "valid.txt").write_text("long name")
    assert list(corpus.sentences(tmp_path, "valid")) == [["long", "name"]]
