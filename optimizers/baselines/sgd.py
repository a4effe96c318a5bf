"""Plain stochastic gradient descent."""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule


@builtin("sgd")
class SGD(Rule):
    """The rule of `torch.optim.SGD`, in the functional form so that it runs over a batch of seeds."""

    lr: float = 0.1

    elementwise = traceable = True

    def direction(self, g: Tensor) -> Tensor:
        return g
