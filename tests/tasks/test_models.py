import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from bench.config.catalog import find_task
from bench.kernels.softmax import decoder_loss, token_losses
from bench.tasks.language import LanguageModel
from bench.tasks.lstm import LSTM
from bench.tasks.resnet import ResNet18
from datamodules.text import TextBatch, TextData

RATES = ("dropout", "dropout_input", "dropout_hidden", "dropout_embedding", "weight_drop")
NO_DROPOUT = dict.fromkeys(RATES, 0.0) | {"layers": 3, "input_gain": 0.0}
WORDS = torch.arange(24).view(4, 6) % 7


def count(model):
    return sum(x.numel() for x in model.parameters())


def small(activation_penalty=0.0, temporal_penalty=0.0, vocabulary=7, **rates):
    torch.manual_seed(0)
    return LanguageModel(
        vocabulary, activation_penalty, temporal_penalty, embedding=4, hidden=6, **NO_DROPOUT | rates
    )


def loss_of(task, shared_seed=0):
    return task.training_loss(
        TextBatch(WORDS, WORDS.roll(1), fresh=True), (), torch.Generator().manual_seed(shared_seed)
    )


def test_published_parameter_counts():
    settings = {key: value for key, value in find_task("ptb").settings.items() if key != "length"}
    with torch.device("meta"):
        assert count(ResNet18(10, **find_task("cifar10").settings)) == 11_173_962
        assert count(LanguageModel(10_000, **settings)) == 24_221_600


def test_without_dropout_the_model_is_torchs_lstm_and_carries_its_state():
    model = LSTM(7, 4, 6, **NO_DROPOUT)
    expected = model.embedding(WORDS)
    for layer in model.layers:
        expected, _ = layer(expected)
    first = model(WORDS[:, :2])
    second = model(WORDS[:, 2:], first.carry)
    torch.testing.assert_close(torch.cat([first.dropped, second.dropped], dim=1), expected)


def test_weight_drop_masks_the_recurrent_weights_and_trains_the_rest():
    task = small(weight_drop=0.5)
    loss_of(task).objective.backward()
    for layer in task.model.layers:
        assert 0.3 < (layer.weight_hh_l0.grad == 0).float().mean() < 0.7
        assert layer.weight_ih_l0.grad.all()


@pytest.mark.parametrize("rate", RATES)
def test_each_dropout_acts_in_training_alone(rate):
    assert loss_of(small(**{rate: 0.5})).objective != loss_of(small()).objective
    assert loss_of(small(**{rate: 0.5}).eval()).objective == loss_of(small().eval()).objective


def test_masks_on_weights_follow_the_shared_seed_and_not_the_ranks_own():
    task = small(weight_drop=0.5, dropout_embedding=0.5)
    assert loss_of(task, 1).objective == loss_of(task, 1).objective != loss_of(task, 2).objective


def test_dropout_keeps_one_mask_across_time():
    hidden = small(dropout=0.5).model(WORDS)
    ratios = (hidden.dropped / hidden.raw).detach()
    assert set(ratios.flatten().tolist()) == {0, 2}
    assert (ratios == ratios[:, :1]).all()


def test_penalties_enter_the_objective_and_not_the_reported_loss():
    task = small(activation_penalty=2.0, temporal_penalty=3.0).double()
    h, loss = task.model(WORDS).raw.detach().numpy(), loss_of(task)
    penalties = 2 * (h**2).mean() + 3 * ((h[:, 1:] - h[:, :-1]) ** 2).mean()
    assert (loss.objective - loss.reported).item() == pytest.approx(penalties, rel=1e-5)


@pytest.mark.parametrize("scale", [1, 20, 1000])
def test_the_decoders_loss_is_torchs_cross_entropy(scale):
    torch.manual_seed(0)
    decoder, hidden = torch.nn.Linear(5, 50), (scale * torch.randn(30, 5)).requires_grad_()
    targets = torch.randint(50, (30,))
    ours, theirs = decoder_loss(decoder, hidden, targets, True), cross_entropy(decoder(hidden), targets)
    assert ("MeanLoss" in ours.grad_fn.name()) == (scale < 1000)  # larger logits take torch's
    torch.testing.assert_close(ours, theirs)
    each = cross_entropy(decoder(hidden), targets, reduction="none")
    torch.testing.assert_close(
        token_losses(decoder, hidden, targets, True), each, rtol=1e-5, atol=1e-6 * scale
    )
    inputs = [hidden, *decoder.parameters()]
    gradients = [torch.autograd.grad(3 * loss, inputs) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-6 * scale)


def perplexity(task, batches):
    sums = [task.score_sums(batch, ())[0] for batch in batches]
    loss = sum(each["loss"] for each in sums) / sum(each["count"] for each in sums)
    return task.final_scores({"loss": loss.item()})["perplexity"]


def predicting(probabilities):
    """A model that gives every word its fixed probability."""
    task = small(vocabulary=len(probabilities)).eval().requires_grad_(False)
    task.model.decoder.weight.zero_()
    task.model.decoder.bias.copy_(probabilities.log())
    return task


def test_perplexity_is_not_a_mean_over_batches():
    batches = [TextBatch(words, words, True) for words in (torch.tensor([[0, 0, 0]]), torch.tensor([[1]]))]
    assert perplexity(predicting(torch.tensor([4, 1, 3]) / 8), batches) == pytest.approx(math.sqrt(8))


def test_the_unigram_model_scores_its_published_perplexity():
    data = TextData(None, batch_size=20, seed=0, length=20)
    data.setup()
    counts = data.tensors["train"].bincount()
    assert perplexity(predicting(counts / counts.sum()), data.evaluation("test")) == pytest.approx(
        639.3, abs=0.05
    )
