"""The settings of stochastic gradient descent, as a user states them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxreg.errors import OptionError, check_between, check_count, suggestion


@dataclass(frozen=True)
class SGD:
    """Stochastic gradient descent with the patience rule.

    Each epoch reshuffles the rows and then measures the whole loss. A new best point is kept and
    resets the rate; any other epoch multiplies the rate by `decay`.

    Args:
        optimizer: the name of an optax optimiser, a function from a rate to one, or a built one.
        learning_rate: a number or an optax schedule. It applies to the mean loss of a batch, not
            the sum. Left out, it is chosen from the data and the gradients are variance-reduced.
        batch_size: rows in a step, or "full" (or None) for gradient descent on all of them.
        patience: stop after this many epochs without a new best.
        scale: False takes the steps on the raw columns from zero, as textbooks do.
        tolerance: also stop within about this many standard errors of the optimum. The default is
            0.001 with an automatic rate, and otherwise 0.
    """

    optimizer: Any = "sgd"
    learning_rate: float | Callable[[Any], Any] | None = None
    batch_size: int | str | None = "auto"
    patience: int = 100
    decay: float = 0.9
    max_epochs: int = 10_000
    seed: int = 0
    scale: bool = True
    tolerance: float | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "patience": check_count("patience", self.patience),
            "max_epochs": check_count("max_epochs", self.max_epochs, 1, 10_000_000),
            "seed": check_count("seed", self.seed, 0),
            "decay": check_between("decay", self.decay, 0, 1, closed=True),
        }
        if self.batch_size not in ("auto", "full", None):
            checked["batch_size"] = check_count('batch_size (or "full")', self.batch_size)
        if self.learning_rate is not None and not callable(self.learning_rate):
            checked["learning_rate"] = check_between("learning_rate", self.learning_rate, 0)
        if self.tolerance is not None:
            checked["tolerance"] = check_between("tolerance", self.tolerance, 0, closed=True)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if self.is_built and self.learning_rate is not None:
            raise OptionError("A built optimizer has its own rate, so leave learning_rate out.")
        if isinstance(self.optimizer, str):
            optax_function(self.optimizer, "optimizer")
        elif not (self.is_built or callable(self.optimizer)):
            raise OptionError(f"optimizer must come from optax, and {self.optimizer!r} does not.")

    @property
    def is_built(self) -> bool:
        return hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")

    @property
    def automatic(self) -> bool:
        return self.learning_rate is None and not self.is_built

    @property
    def is_plain(self) -> bool:
        """Whether each step is the gradient times a rate."""
        return self.optimizer == "sgd"


def optax_function(name: str, kind: str) -> Callable[..., Any]:
    """The "optimizer" or the "schedule" that optax has under `name`."""
    import optax

    if kind == "schedule":
        valid = [n for n in dir(optax.schedules) if n.endswith(("_schedule", "_decay"))]
    else:
        functions = inspect.getmembers(optax, inspect.isfunction)
        valid = [n for n, function in functions if function.__module__.endswith(".alias")]
    if name not in valid:
        raise OptionError(f"optax has no {kind} {name!r}. {suggestion(name, valid)}")
    return getattr(optax.schedules if kind == "schedule" else optax, name)
