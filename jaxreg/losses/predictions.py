"""What a loss predicts from a row's predictors: a mean, chances, quantiles and new outcomes."""

import inspect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.losses.definition import CUT, Loss, RowFunction
from jaxreg.losses.links import Link
from jaxreg.losses.programs import Program, real_number, trace
from jaxreg.runtime.backend import Array, columns_of, float64, side_by_side

LEAST_GAP = 1e-12
"""Between cuts. Those around a class that a replicate lacks meet, and may cross by rounding."""


def _call(loss: Loss, function: RowFunction, first: Sequence[Any], etas: Sequence[Array]) -> Array:
    """A declared function of one row, with the predictors and the settings that it names."""
    eta, further = loss.arguments_from(etas)
    if not loss.has_several:
        return function(*first, eta)
    keywords, parameters = {**further, **loss.settings}, inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        keywords = {name: value for name, value in keywords.items() if name in parameters}
    return function(*first, eta, **keywords)


def _chance(loss: Loss, y: Array, etas: Sequence[Array]) -> Array:
    """Of an outcome that has one, from the likelihood."""
    eta, further = loss.arguments_from(etas)
    if loss.classes == "ordered":
        further[CUT] = tuple(
            itertools.accumulate(further[CUT], lambda low, cut: jnp.maximum(low + LEAST_GAP, cut))
        )
    return jnp.exp(-loss(eta, y, **further))


def _probabilities(loss: Loss, etas: Sequence[Array]) -> list[Array]:
    return [_chance(loss, jnp.asarray(float(y)), etas) for y in range(loss.n_classes(len(etas)))]


def _identity(loss: Loss, function: RowFunction, *more: object) -> object:
    settings = tuple(loss.settings.items()) if loss.has_several else ()
    return (function, *loss.predictors, settings, *more) if loss.pure else None


@dataclass(frozen=True)
class Mean:
    """The mean function of a loss, or for classes the probability of each, on the host."""

    program: Program
    loss: Loss
    eta_shape: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row's result."""
        return (self.loss.n_classes(*self.eta_shape),) if self.loss.classes else ()

    def __call__(self, eta: np.ndarray) -> np.ndarray:
        if not len(eta):
            return np.zeros((0, *self.shape))
        outputs = self.program.on_host(columns_of(eta), [])
        return side_by_side(outputs) if self.shape else np.array(outputs[0])

    @float64()
    def derivatives(self, eta: np.ndarray, along: np.ndarray | None = None) -> list[np.ndarray]:
        """The mean; its slope in `eta`; and how that changes `along` a move, by default of 1."""
        along = np.ones(eta.shape) if along is None else along
        return self._with_derivatives.on_host([eta, along], [])

    @cached_property
    def _with_derivatives(self) -> Program:
        def mean(eta: Array) -> Array:
            return jnp.stack(self.program(*eta.reshape(-1))).reshape(self.shape)

        def terms(eta: Array, along: Array) -> list[Array]:
            return [mean(eta), *jax.jvp(jax.jacfwd(mean), [eta], [along])]

        identity = self.program.fingerprint, "derivatives", self.eta_shape, self.shape
        return trace(terms, (self.eta_shape,) * 2, identity, "The mean function")

    def __reduce__(self) -> Any:
        return trace_mean, (self.loss, self.eta_shape)


@float64()
def trace_mean(loss: Loss, eta_shape: tuple[int, ...] = ()) -> Mean | None:
    """None if the loss declares no mean."""
    mean, subject = loss.mean, f"The mean function of {loss.name!r}"
    if mean is None and not loss.classes:
        return None

    def outputs(*etas: Array) -> list[Array]:
        if loss.classes or mean is None:
            return _probabilities(loss, etas)
        return [real_number(_call(loss, mean, (), etas), subject)]

    identity = _identity(loss, mean or loss.function, eta_shape)
    return Mean(trace(outputs, ((),) * math.prod(eta_shape), identity, subject), loss, eta_shape)


def link_mean(link: Link) -> Mean:
    found = trace_mean(Loss(link.mean, "a link", mean=link.mean, pure=True))
    assert found is not None
    return found


@float64()
def evaluate(loss: Loss, trait: str, at: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """The "quantile", the "survival" or the "chance" of an outcome, `at` a value for each row."""
    function = loss.function if trait == "chance" else getattr(loss, trait)
    subject, k = f"The {trait} function of {loss.name!r}", eta.shape[1]

    def output(at: Array, *etas: Array) -> list[Array]:
        if trait == "chance":
            return [_chance(loss, at, etas)]
        return [real_number(_call(loss, function, [at], etas), subject)]

    program = trace(output, ((),) * (k + 1), _identity(loss, function, trait, k), subject)
    return np.array(program.on_host([at, *columns_of(eta)], [])[0]) if len(at) else at


@dataclass(frozen=True)
class OutcomeSampler:
    """For several predictors: a JAX function of a key and `eta` that draws each row's outcome."""

    loss: Loss = field(compare=False)
    identity: object
    """Equal samplers share their compiled programs."""

    @classmethod
    def of(cls, loss: Loss) -> "OutcomeSampler":
        return cls(loss, _identity(loss, loss.sampler or loss.quantile or loss.function) or loss)

    def __call__(self, key: Array, eta: Array) -> Array:
        return jax.vmap(self._of_row)(jax.random.split(key, len(eta)), eta).astype(float)

    def _of_row(self, key: Array, eta: Array) -> Array:
        loss, etas = self.loss, list(eta)
        if loss.sampler is not None:
            return _call(loss, loss.sampler, [key], etas)
        share = jax.random.uniform(key, minval=np.finfo(float).tiny)
        if loss.quantile is not None:
            return _call(loss, loss.quantile, [share], etas)
        return (jnp.cumsum(jnp.stack(_probabilities(loss, etas)))[:-1] < share).sum()
