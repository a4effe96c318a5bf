"""Weights' roles, on models whose roles can be read from their definitions."""

import copy
import warnings

import pytest
import torch
import torchvision
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import optimizers
from optimizers.model_roles import lookup_tables
from tests.optimizers.test_models import image, text

TOKENS = torch.tensor([[1, 2, 3], [4, 5, 6]])


class Net(nn.Module):
    """Holds its parts in the order in which they are given."""

    def __init__(self, **parts):
        super().__init__()
        for name, part in parts.items():
            setattr(self, name, part)


def weight(*shape):
    return nn.Parameter(torch.randn(*shape))


def ends(model, loss=None):
    """Returns the roles that the usual rule does not give: a matrix is hidden, and the rest are vectors."""
    roles = optimizers.weight_roles(model, loss)
    usual = {x: "hidden" if x.dim() > 1 else "vector" for x in roles}
    return {name: roles[x] for name, x in model.named_parameters() if roles[x] != usual[x]}


def orthogonalized(model):
    groups = optimizers.create("muon", model).param_groups
    hidden = {x for group in groups if group["hidden"] for x in group["params"]}
    return {name for name, x in model.named_parameters() if x in hidden}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(4)
        self.q, self.k, self.v, self.out, self.up, self.down = (nn.Linear(4, 4) for _ in range(6))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.down.weight)

    def forward(self, x):
        qkv = (layer(self.norm(x))[:, None] for layer in (self.q, self.k, self.v))
        x = x + self.out(scaled_dot_product_attention(*qkv, is_causal=True)[:, 0])
        return x + self.down(self.up(x).relu().square())


class HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(_context, x, matrix, targets):
        return cross_entropy((x @ matrix.T).flatten(0, 1), targets.flatten())


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(_context, matrix):
        return matrix.round()


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("is_fused", [False, True])
def test_a_gpt_declared_backwards(is_tied, is_fused):
    model = Net(head=nn.Linear(4, 9, False), blocks=nn.Sequential(Block(), Block()), words=nn.Embedding(9, 4))
    if is_tied:
        model.words.weight = model.head.weight

    def loss():
        x = model.blocks(model.words(TOKENS))
        return HeadLoss.apply(x, model.head.weight, TOKENS) if is_fused else model.head(x).sum()

    untied = {"head.weight": "head", "words.weight": "embedding"}
    assert ends(model, loss) == ({"head.weight": "embedding"} if is_tied else untied)
    assert lookup_tables(model) == {model.words.weight}


@pytest.mark.parametrize("shape", [(3, 4), (1, 3, 4)])
def test_a_vit_with_a_linear_patch_projection(shape):
    model = Net(head=nn.Linear(4, 2), block=Block(), patches=nn.Linear(5, 4), positions=weight(*shape))
    found = ends(
        model, lambda: model.head(model.block(model.patches(torch.ones(2, 3, 5)) + model.positions)).sum()
    )
    assert found == {"head.weight": "head", "patches.weight": "embedding", "positions": "embedding"}
    assert lookup_tables(model) == {model.positions}


def test_the_built_in_models():
    assert ends(*text()) == {"embedding.weight": "embedding"}
    assert ends(*image()) == {"stem.conv.weight": "embedding", "head.weight": "head"}


def test_torchvisions_vit():
    model = torchvision.models.VisionTransformer(8, 4, 2, 2, 8, 16, num_classes=3)
    assert ends(model, lambda: model(torch.randn(2, 3, 8, 8)).sum()) == {
        "class_token": "vector",
        "conv_proj.weight": "embedding",
        "encoder.pos_embedding": "embedding",
        "heads.head.weight": "head",
    }


def test_torchvisions_convnext():
    stages = [torchvision.models.convnext.CNBlockConfig(4, None, 2)]
    model = torchvision.models.ConvNeXt(stages, num_classes=1)
    assert ends(model, lambda: model(torch.randn(2, 3, 8, 8)).sum()) == {
        "features.0.0.weight": "embedding",
        "features.1.0.layer_scale": "vector",
        "features.1.1.layer_scale": "vector",
        "classifier.2.weight": "head",
    }


def test_torchs_transformer_with_learned_queries():
    core = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)
    model = Net(head=nn.Linear(4, 9), core=core, words=nn.Embedding(9, 4), queries=weight(3, 4))
    found = ends(model, lambda: model.head(core(model.words(TOKENS), model.queries.expand(2, 3, 4))).sum())
    assert found == {"head.weight": "head", "words.weight": "embedding", "queries": "embedding"}


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_only_the_first_input_matrix_of_a_recurrent_network_is_its_input_layer(layer):
    model = Net(head=nn.Linear(4, 1), rnn=layer(3, 4, 2))
    found = ends(model, lambda: model.head(model.rnn(torch.ones(5, 2, 3))[0]).sum())
    assert found == {"head.weight": "head", "rnn.weight_ih_l0": "embedding"}


def head_first():
    model = Net(last=nn.Linear(4, 2), first=nn.Linear(3, 4), middle=nn.Linear(4, 4))
    return model, lambda: model.last(model.middle(model.first(torch.ones(2, 3)).tanh())).sum()


BOTH_ENDS = {"first.weight": "embedding", "last.weight": "head"}


def test_a_penalty_on_the_weights_changes_no_role():
    model, loss = head_first()
    assert ends(model, lambda: loss() + sum(x.square().sum() for x in model.parameters())) == BOTH_ENDS


def test_frozen_layers_count_and_stay_frozen():
    model, loss = head_first()
    model.first.requires_grad_(False)
    model.last.requires_grad_(False)
    assert ends(model, loss) == BOTH_ENDS
    assert [x.requires_grad for x in model.parameters()] == [False] * 4 + [True] * 2


@pytest.mark.parametrize("normalize", [parametrizations.spectral_norm, parametrizations.weight_norm])
def test_a_normalized_matrix_is_hidden(normalize):
    model, loss = head_first()
    normalize(model.middle)
    found = ends(model, loss)
    assert found.pop("middle.parametrizations.weight.original0", "vector") == "vector"
    assert found == BOTH_ENDS


def test_matrices_outside_layers():
    model = Net(out=weight(1, 4), gain=weight(1, 4), a=weight(4, 2), b=weight(2, 4), w=weight(4, 4))
    model.first, model.table, model.norm = weight(3, 4), weight(9, 4), nn.LayerNorm((3, 4))

    def loss():
        x = model.norm(torch.ones(2, 3, 3) @ model.first + model.table[TOKENS]) * model.gain
        return (x @ (model.a @ model.b) @ Rounded.apply(model.w) @ model.out.T).sum()

    vectors = dict.fromkeys(["gain", "norm.weight", "norm.bias"], "vector")
    assert ends(model, loss) == {"out": "head", "first": "embedding", "table": "embedding"} | vectors
    assert lookup_tables(model) == {model.table}


def test_a_matrix_that_the_graph_hides_is_a_guess_and_says_so():
    model, _ = head_first()

    def loss():
        return model.last(checkpoint(model.middle, model.first(torch.ones(2, 3)), use_reentrant=True)).sum()

    with pytest.warns(UserWarning, match="middle.weight are a guess"):
        assert ends(model, loss) == BOTH_ENDS


def test_the_pass_leaves_the_model_and_the_random_numbers_as_they_were():
    model = nn.Sequential(nn.Embedding(9, 3, max_norm=0.1), nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))
    before, generator = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    optimizers.weight_roles(model, lambda: model(TOKENS).sum())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(generator, torch.get_rng_state())


def test_muon_in_a_plain_loop_guesses_aloud_until_it_has_seen_a_loss():
    model, loss = head_first()
    with pytest.warns(UserWarning, match="are a guess.*weight_roles"):
        orthogonalized(model)
    with warnings.catch_warnings(action="error"):
        optimizers.weight_roles(model, loss)
        assert orthogonalized(model) == {"middle.weight"}
        assert ends(model.middle) == {}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("layers", "expected"), [(1, "0.weight"), (2, "0.weight"), (3, "1.weight")])
def test_muon_orthogonalizes_something_on_a_shallow_chain(layers, expected):
    assert orthogonalized(nn.Sequential(*(nn.Linear(3, 3) for _ in range(layers)))) == {expected}


def test_declared_roles_outrank_the_pass_and_a_later_pattern_wins():
    model, loss = head_first()
    model.weight_roles = {"*t.weight": "hidden", "last.*": "head"}
    assert ends(model, loss) == {"last.weight": "head", "last.bias": "head"}


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"lats.weight": "head"}, "matches no parameter; did you mean 'last.weight'"),
        ({"last.*": "output"}, "use one of embedding, head, hidden, vector"),
        ({"head": ["last.*"]}, "use one of embedding, head, hidden, vector"),
        (["last.*"], "must be a dict"),
    ],
)
def test_wrong_declarations_get_one_line(declared, cause):
    model, loss = head_first()
    model.weight_roles = declared
    with pytest.raises(optimizers.OptimizerError, match=cause):
        optimizers.weight_roles(model, loss)
