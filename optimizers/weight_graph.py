"""Reads from a loss's autograd graph where in the network each matrix sits."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

Node = Any  # of the autograd graph
Weights = frozenset[Tensor]

TABLE = "table"  # an embedding whose rows are looked up or added, where an input layer's are multiplied
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
PRODUCT_LAYERS = (nn.Linear, nn.Bilinear, nn.RNNBase, nn.RNNCellBase, nn.MultiheadAttention, *CONVOLUTIONS)
TABLE_LAYERS = (nn.Embedding, nn.EmbeddingBag)

# Operations, by the names of their nodes.
PRODUCT = re.compile(r"(Mm|Bmm|Addmm|Addbmm|Baddbmm|Matmul|Linear|Trilinear)Backward|.*(Conv|Rnn|Lstm|Mm)")
VECTOR_PRODUCT = re.compile(r"(Mv|Addmv)Backward")  # also of a weight with a buffer, as in a spectral norm
BIASED = re.compile(r"(Addmm|Addbmm|Baddbmm|Addmv)Backward")  # their first operand is added
LOOKUP = re.compile(r"Embedding")
INDEXING = re.compile(r"(Index|IndexSelect|Gather)Backward")
NORM = re.compile(r".*(Layer|Group|Batch|Rms)Norm")
SCALING = re.compile(r"(Mul|Div|Addcmul|Pow)Backward")
TURNING = re.compile(r"(T|Transpose|Permute|ToCopy)Backward")


class Flow(NamedTuple):
    """The matrices that a tensor depends on."""

    waiting: Weights = frozenset()  # it is still these weights, perhaps masked, sliced or normalized
    applied: Weights = frozenset()  # it is an activation that has passed through these


def weights_in(model: nn.Module, layers: tuple[type[nn.Module], ...]) -> Weights:
    """Returns the matrices that the model's layers of these kinds hold, also under a parametrization."""
    owners = [layer for layer in model.modules() if isinstance(layer, layers)]
    return frozenset(
        x for layer in owners for name, x in layer.named_parameters() if x.dim() > 1 and _is_matrix_name(name)
    )


def _is_matrix_name(name: str) -> bool:
    """Whether it names neither a bias nor the lengths of a weight norm."""
    return "bias" not in name and not name.endswith(("weight_g", "original0"))


def matrices_of(model: nn.Module) -> Weights:
    """Returns the weights that are more than a vector in shape, or else a layer's matrix of one row."""
    wide = {x for x in model.parameters() if sum(size > 1 for size in x.shape) > 1}
    return weights_in(model, PRODUCT_LAYERS + TABLE_LAYERS) | wide


def places_in_graph(model: nn.Module, loss: Tensor) -> dict[Tensor, str]:
    """Returns the role, or `TABLE`, of each matrix that `loss` depends on."""
    graph = _Graph(model, loss)
    # A recurrent layer may be one node, which does not show the order inside it.
    recurrent: dict[Tensor, bool] = {
        x: name.startswith("weight_ih_l0")
        for layer in model.modules()
        if isinstance(layer, nn.RNNBase)
        for name, x in layer.named_parameters()
    }
    places = {x: graph.place(x) for x in graph.reached}
    for x in places.keys() & recurrent.keys():
        places[x] = "embedding" if recurrent[x] and not graph.has_before(x) else "hidden"
    return places


class _Graph:
    """Follows each matrix from its leaf to the nodes at which it acts on the data."""

    def __init__(self, model: nn.Module, loss: Tensor) -> None:
        self._matrices, self._of_layers = matrices_of(model), weights_in(model, PRODUCT_LAYERS)
        # Only its use tells whether a weight of the shape (1, d) is a gain or a matrix.
        self._thin = frozenset(x for x in model.parameters() if x.dim() == 2) - self._matrices
        self.reached: set[Tensor] = set()
        self._looked_up: set[Tensor] = set()
        self._combined: dict[Tensor, str] = {}  # with an activation, entry by entry
        self._products: dict[Tensor, list[Node]] = defaultdict(list)
        self._multiplied: dict[Node, Weights] = {}
        self._before: dict[Node, Weights] = {}
        self._after: dict[Node, Weights] = defaultdict(frozenset)

        nodes, flows = _inputs_first(loss.grad_fn), {None: Flow()}
        for node in nodes:
            flows[node] = self._flow(node, [flows[source] for source, _ in node.next_functions])
        for node in reversed(nodes):
            later = _union([self._after[node], self._multiplied.get(node, frozenset())])
            for source, _ in node.next_functions:
                self._after[source] = _union([self._after[source], later])
        self.reached |= self._products.keys()

    def has_before(self, x: Tensor) -> bool:
        return any(self._before[node] - {x} for node in self._products[x])

    def place(self, x: Tensor) -> str:
        if x in self._looked_up:
            return TABLE
        uses = {(bool(self._before[node] - {x}), bool(self._after[node] - {x})) for node in self._products[x]}
        if not uses:
            return self._combined.get(x, "hidden")
        if not any(has_after for _, has_after in uses):
            return "head"
        is_tied = {(False, True), (True, False)} <= uses
        return "embedding" if is_tied or not self.has_before(x) else "hidden"

    def _flow(self, node: Node, inputs: list[Flow]) -> Flow:
        """Returns the flow that leaves a node, and notes what the node does with each waiting matrix."""
        if (x := getattr(node, "variable", None)) is not None and not node.next_functions:
            self.reached |= self._matrices & {x}
            return Flow(frozenset([x] if x in self._matrices or x in self._thin else []))
        name, is_custom = node.name(), isinstance(node, FunctionCtx)
        waiting, applied = _union(each.waiting for each in inputs), _union(each.applied for each in inputs)
        if not waiting:
            return Flow(applied=applied)
        if is_custom:  # with neither an activation nor data, it only transforms a weight
            is_product = bool(applied) or any(source is None for source, _ in node.next_functions)
        else:
            is_product = bool(PRODUCT.match(name) or (applied and VECTOR_PRODUCT.match(name)))
        if is_product:
            added = inputs[0].waiting if BIASED.match(name) else frozenset()
            self._combined |= dict.fromkeys(added, "vector")
            return self._product(node, [each.waiting - added for each in inputs], applied)
        if not TURNING.match(name):
            waiting -= self._thin
        loose = waiting - self._of_layers  # a layer's matrix waits for its product, whatever it meets
        if LOOKUP.match(name) or (INDEXING.match(name) and loose and all(x.dim() == 2 for x in loose)):
            self._looked_up |= waiting
            return Flow(applied=applied | waiting)
        if NORM.match(name):
            gains = loose - inputs[0].waiting
            self._combined |= dict.fromkeys(gains, "vector")
            return Flow(waiting - gains, applied)
        if not applied:
            return Flow(waiting)
        is_gain = bool(SCALING.match(name))
        self._combined = dict.fromkeys(loose, "vector" if is_gain else TABLE) | self._combined
        return Flow(waiting - loose, applied if is_gain else applied | loose)

    def _product(self, node: Node, operands: list[Weights], applied: Weights) -> Flow:
        waiting = _union(operands)
        if not applied and len(operands) <= 3 and sum(map(bool, operands)) == 2:  # of weights alone
            loose = waiting - self._of_layers
            if loose in (waiting, frozenset()):  # the factors of one matrix
                return Flow(waiting)
            self._looked_up |= loose - self._thin  # learned inputs of a layer
            waiting, applied = waiting - loose, loose - self._thin
        for x in waiting:
            self._products[x].append(node)
        self._before[node], self._multiplied[node] = applied, waiting
        return Flow(applied=applied | waiting)


def _union(sets: Iterable[Weights]) -> Weights:
    """Returns the union. Most nodes pass one set on, which is then not copied."""
    found = [each for each in sets if each]
    return found[0] if len(found) == 1 else frozenset().union(*found)


def _inputs_first(last: Node) -> list[Node]:
    """Returns the graph's nodes, each after its inputs. A recursion would overflow on a recurrent network."""
    order, seen, stack = [], {None}, [(last, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *((source, False) for source, _ in node.next_functions)]
    return order
