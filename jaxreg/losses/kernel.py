"""A loss ready for the solvers: its value and its autodiff derivatives, row by row."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxreg.errors import LossError
from jaxreg.losses.definition import Loss
from jaxreg.losses.links import LINKS
from jaxreg.losses.programs import Program, Shapes, jaxpr_of, real_number, trace
from jaxreg.runtime.backend import Array, columns_of, float64, side_by_side

FEW_PREDICTORS = 6
"""With more, an output for each entry of the curvature would take many seconds to compile."""


class RowTerms(NamedTuple):
    """A loss and its first two derivatives in `eta`, each of shape (rows,).

    With k predictors the slope has shape (rows, k), and the curvature (rows, k, k).
    """

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Kernel:
    """Kernels that compute the same thing are equal, and so share their compiled programs.

    The program takes a number for each predictor, and gives the value, each slope, and the upper
    triangle of the curvature. On short vectors in their place, XLA is five times slower.
    """

    program: Program
    estimate: Callable[[Array, Array], dict[str, Array]] | None
    loss: Loss = field(compare=False)
    y_shape: tuple[int, ...]
    eta_shape: tuple[int, ...] = ()
    order: int = 0
    """With 1, the terms are those of the loss's slope, and so end in its third derivative."""

    def __call__(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of one row."""
        return self._joined(self.of_numbers(list(eta) if self.eta_shape else [eta], y, settings))

    def of_numbers(
        self, etas: Sequence[Array], y: Array, settings: Mapping[str, Array]
    ) -> list[Array]:
        return self.program(*etas, y, *(settings[name] for name in sorted(settings)))

    def _joined(self, outputs: Sequence[Array]) -> RowTerms:
        if not self.eta_shape:
            return RowTerms(*outputs)
        (k,), value = self.eta_shape, outputs[0]
        curvature = outputs[-1]
        if k <= FEW_PREDICTORS:
            upper = dict(
                zip(itertools.combinations_with_replacement(range(k), 2), outputs[k + 1 :])
            )
            square = [upper[min(i, j), max(i, j)] for i in range(k) for j in range(k)]
            curvature = side_by_side(square, value.ndim).reshape(*value.shape, k, k)
        return RowTerms(value, side_by_side(outputs[1 : k + 1], value.ndim), curvature)

    def rows(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of every row, on the host or in a trace."""
        if isinstance(eta, np.ndarray):
            values = [settings[name] for name in sorted(settings)]
            return self._joined(self.program.on_host([*columns_of(eta), y], values))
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


def _terms(loss: Loss, k: int, order: int, fixed: bool) -> Callable[..., list[Array]]:
    """The function `(*etas, y, *settings)` of one row. `fixed` keeps the loss's own settings."""

    def terms(*arguments: Array) -> list[Array]:
        etas, y, values = arguments[:k], arguments[k], arguments[k + 1 :]
        settings = loss.settings if fixed else dict(zip(sorted(loss.settings), values))

        def value(*etas: Array) -> Array:
            eta, further = loss.arguments_from(etas)
            result = loss.function(eta, y, **further, **settings)
            return real_number(result, f"The loss {loss.name!r}").astype(etas[0].dtype)

        function = jax.grad(value) if order else value
        slopes = jax.grad(function, tuple(range(k)))

        def bends(j: int) -> Sequence[Array]:
            """Row j of the Hessian, from its diagonal on."""
            at = etas[j]
            return jax.jvp(lambda x: slopes(*etas[:j], x, *etas[j + 1 :])[j:], [at], [at**0])[1]

        if k > FEW_PREDICTORS:
            whole = jax.jacfwd(lambda eta: jnp.stack(slopes(*eta)))(jnp.stack(etas))
            return [function(*etas), *slopes(*etas), whole]
        return [function(*etas), *slopes(*etas), *itertools.chain(*map(bends, range(k)))]

    return terms


def _with_traced_settings(
    loss: Loss, k: int, order: int, make: Callable[[Callable[..., list[Array]], object], Program]
) -> Program:
    """`make` of the terms and their identity. A loss that branches on a setting has it built in."""
    identity = (loss.function, tuple(sorted(loss.settings)), *loss.predictors, loss.classes, order)
    identity = identity if loss.pure else ()
    try:
        return make(_terms(loss, k, order, fixed=False), identity or None)
    except LossError:
        if not loss.settings or loss.estimate is not None:
            raise
        return make(_terms(loss, k, order, fixed=True), None)


def _shapes(loss: Loss, eta_shape: tuple[int, ...], y_shape: tuple[int, ...]) -> Shapes:
    return (*[()] * math.prod(eta_shape), y_shape, *[()] * len(loss.settings))


@float64()
def trace_loss(
    loss: Loss, y_shape: tuple[int, ...], eta_shape: tuple[int, ...] = (), order: int = 0
) -> Kernel:
    """The kernel of a fit, which runs in float64 and where it can in float32."""
    shapes, subject = _shapes(loss, eta_shape, y_shape), f"The loss {loss.name!r}"

    def make(terms: Callable[..., list[Array]], identity: object) -> Program:
        return trace(terms, shapes, identity and (identity, shapes), subject)

    program = _with_traced_settings(loss, math.prod(eta_shape), order, make)
    return Kernel(program, loss.estimate, loss, y_shape, eta_shape, order)


def inline_kernel(
    loss: Loss, y_shape: tuple[int, ...], eta_shape: tuple[int, ...], dtype: Any
) -> Kernel:
    """The kernel inside a caller's own trace, in their type. It may close over traced values."""
    shapes, subject = _shapes(loss, eta_shape, y_shape), f"The loss {loss.name!r}"

    def make(terms: Callable[..., list[Array]], identity: object) -> Program:
        jaxpr = jaxpr_of(terms, shapes, dtype, subject)
        fingerprint = (identity, shapes, dtype, jax.enable_x64.value) if identity else object()
        return Program(fingerprint, {dtype: jaxpr_as_fun(jaxpr)}.get)

    program = _with_traced_settings(loss, math.prod(eta_shape), 0, make)
    plain = replace(loss, settings={}, arguments=None)
    return Kernel(program, loss.estimate, plain, y_shape, eta_shape)


def has_curvature(loss: Loss) -> bool:
    """False for a loss that is made of straight lines. Only a pure one can be tried out."""
    if loss.regular or loss.has_several or not loss.pure or loss.y_columns != 1:
        return True
    settings = dict.fromkeys(loss.settings, 0.5)
    with jax.ensure_compile_time_eval():
        return bool(_terms(replace(loss, settings=settings), 1, 0, True)(*jnp.array([0.3, 0.4]))[2])
