"""A loss ready for the solvers: its value and its autodiff derivatives, row by row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxreg.errors import LossError
from jaxreg.losses.definition import Loss
from jaxreg.losses.links import LINKS
from jaxreg.losses.programs import Program, Shapes, jaxpr_of, trace
from jaxreg.runtime.backend import Array, float64


class RowTerms(NamedTuple):
    """A loss and its first two derivatives in `eta`, each of shape (rows,).

    With k predictors the slope has shape (rows, k), and the curvature (rows, k, k).
    """

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Kernel:
    """Kernels that compute the same thing are equal, and so share their compiled programs."""

    program: Program
    estimate: Callable[[Array, Array], dict[str, Array]] | None
    loss: Loss = field(compare=False)
    y_shape: tuple[int, ...]
    eta_shape: tuple[int, ...] = ()
    order: int = 0
    """With 1, the terms are those of the loss's slope, and so end in its third derivative."""

    def __call__(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of one row."""
        return RowTerms(*self.program(eta, y, *(settings[name] for name in sorted(settings))))

    def rows(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of every row, on the host or in a trace."""
        if isinstance(eta, np.ndarray):
            values = [settings[name] for name in sorted(settings)]
            return RowTerms(*self.program.on_host([eta, y], values))
        return jax.vmap(self, (0, 0, None))(eta, y, settings)

    def deviances(
        self, values: np.ndarray, y: np.ndarray, settings: Mapping[str, Array]
    ) -> np.ndarray:
        """Each row's deviance, from its loss: twice the excess over that of an exact fit."""
        if self.loss.squared:  # It is already twice the normal's negative log-likelihood.
            return values
        exact = LINKS[str(self.loss.link)].saturated(y)
        return 2 * (values - self.rows(exact, y, settings).value)

    def __reduce__(self) -> Any:
        return trace_loss, (self.loss, self.y_shape, self.eta_shape, self.order)


@dataclass(frozen=True)
class Mean:
    """The mean function of a loss, ready to apply to linear predictors on the host."""

    program: Program
    loss: Loss

    def __call__(self, eta: np.ndarray) -> np.ndarray:
        return np.array(self.program.on_host([eta], [])[0]) if len(eta) else eta

    @float64()
    def derivatives(self, eta: np.ndarray) -> list[np.ndarray]:
        """The mean, and its first and second derivatives in `eta`."""
        return self._with_derivatives.on_host([eta], [])

    @cached_property
    def _with_derivatives(self) -> Program:
        def mean(eta: Array) -> Array:
            return self.program(eta)[0]

        def terms(eta: Array) -> list[Array]:
            return [mean(eta), jax.grad(mean)(eta), jax.hessian(mean)(eta)]

        return trace(terms, ((),), (self.program.fingerprint, "derivatives"), "The mean function")

    def __reduce__(self) -> Any:
        return trace_mean, (self.loss,)


def _terms(loss: Loss, order: int, fixed: bool) -> Callable[..., list[Array]]:
    """The function `(eta, y, *settings)` of one row. With `fixed` it keeps the loss's settings."""

    def terms(eta: Array, y: Array, *values: Array) -> list[Array]:
        settings = loss.settings if fixed else dict(zip(sorted(loss.settings), values))

        def value(eta: Array) -> Array:
            result = loss.function(eta, y, **settings)
            return _scalar(result, f"The loss {loss.name!r}").astype(eta.dtype)

        function = jax.grad(value) if order else value
        return [function(eta), jax.grad(function)(eta), jax.hessian(function)(eta)]

    return terms


def _with_traced_settings(
    loss: Loss, order: int, make: Callable[[Callable[..., list[Array]], object], Program]
) -> Program:
    """`make` of the terms and their identity. A loss that branches on a setting has it built in."""
    identity = (loss.function, tuple(sorted(loss.settings)), order) if loss.pure else None
    try:
        return make(_terms(loss, order, fixed=False), identity)
    except LossError:
        if not loss.settings or loss.estimate is not None:
            raise
        return make(_terms(loss, order, fixed=True), None)


def _shapes(loss: Loss, eta_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> Shapes:
    return (eta_shape, y_shape, *[()] * len(loss.settings))


@float64()
def trace_loss(
    loss: Loss, y_shape: tuple[int, ...], eta_shape: tuple[int, ...] = (), order: int = 0
) -> Kernel:
    """The kernel of a fit, which runs in float64 and where it can in float32."""
    shapes, subject = _shapes(loss, eta_shape, y_shape), f"The loss {loss.name!r}"

    def make(terms: Callable[..., list[Array]], identity: object) -> Program:
        return trace(terms, shapes, identity and (identity, shapes), subject)

    program = _with_traced_settings(loss, order, make)
    return Kernel(program, loss.estimate, loss, y_shape, eta_shape, order)


def inline_kernel(loss: Loss, y_shape: tuple[int, ...], dtype: Any) -> Kernel:
    """The kernel inside a caller's own trace, in their type. It may close over traced values."""
    shapes, subject = _shapes(loss, (), y_shape), f"The loss {loss.name!r}"

    def make(terms: Callable[..., list[Array]], identity: object) -> Program:
        jaxpr = jaxpr_of(terms, shapes, dtype, subject)
        fingerprint = (identity, shapes, dtype, jax.enable_x64.value) if identity else object()
        return Program(fingerprint, {dtype: jaxpr_as_fun(jaxpr)})

    program = _with_traced_settings(loss, 0, make)
    return Kernel(program, loss.estimate, replace(loss, settings={}, arguments=None), y_shape)


def has_curvature(loss: Loss) -> bool:
    """False for a loss that is made of straight lines. Only a pure one can be tried out."""
    if loss.regular or not loss.pure or loss.y_columns != 1:
        return True
    settings = dict.fromkeys(loss.settings, 0.5)
    with jax.ensure_compile_time_eval():
        return bool(_terms(replace(loss, settings=settings), 0, True)(*jnp.array([0.3, 0.4]))[2])


@float64()
def trace_mean(loss: Loss) -> Mean | None:
    """Trace the mean function of a loss, if it declares one."""
    mean, subject = loss.mean, f"The mean function of {loss.name!r}"
    if mean is None:
        return None
    identity = mean if loss.pure else None
    return Mean(trace(lambda eta: [_scalar(mean(eta), subject)], ((),), identity, subject), loss)


def _scalar(result: Any, subject: str) -> Array:
    if result is None or isinstance(result, tuple | list | dict):
        found = "nothing" if result is None else f"a {type(result).__name__}"
    elif jnp.shape(result) != ():
        found = f"an array of shape {jnp.shape(result)}"
    elif not jnp.issubdtype(jnp.result_type(result), jnp.floating):
        found = f"a value of type {jnp.result_type(result)}, which has no derivative"
    else:
        return jnp.asarray(result)
    raise LossError(f"{subject} must return one real number (a scalar) for a row, not {found}.")
