"""Traces a loss and its autodiff derivatives once, into a program that later changes cannot touch.

A user's function is traced afresh at each fit, since a closure or a global may have changed.
Programs with the same text and constants are then shared, so nothing compiles twice.
"""

import contextlib
import functools
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxreg.backend import Array, float64, pad_rows
from jaxreg.errors import JaxregError, LossError
from jaxreg.losses.definition import Loss, RowFunction

SMALL, MEDIUM, LARGE = 512, 4096, 16384
"""The only row counts that the host ever compiles a loss for."""

CAUSES = (
    (
        jax.errors.TracerArrayConversionError,
        "calls NumPy or SciPy, which JAX cannot differentiate. Use jax.numpy and jax.scipy: "
        "jnp.exp for np.exp.",
    ),
    (
        jax.errors.TracerBoolConversionError,
        "branches in Python (if, and, or, max or min) on eta or y. Use jnp.where(test, a, b), "
        "jnp.maximum or jnp.minimum.",
    ),
    (
        (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError),
        "turns eta or y into a Python number, as float() and the math module do. Use jax.numpy: "
        "jnp.exp for math.exp.",
    ),
)


class RowTerms(NamedTuple):
    """A loss and its first two derivatives in `eta`, row by row."""

    value: Array
    slope: Array
    curvature: Array


@dataclass(frozen=True)
class Program:
    """A traced function of one row, equal to any other with the same fingerprint."""

    fingerprint: object
    # JAX takes the repr of what it maps over, and printing a jaxpr is slow.
    jaxprs: Mapping[np.dtype, Any] = field(compare=False, repr=False)

    def __call__(self, *arguments: Array) -> list[Array]:
        dtype = arguments[0].dtype
        return jaxpr_as_fun(self.jaxprs[dtype])(*[jnp.asarray(a, dtype) for a in arguments])

    def on_host(self, rows: list[np.ndarray], settings: list[Array]) -> list[np.ndarray]:
        """Each output, for all the rows."""
        n = len(rows[0])
        size = SMALL if n <= 3 * SMALL else MEDIUM if n <= 3 * MEDIUM else LARGE
        constants = np.array(settings, rows[0].dtype)
        pieces = [
            _over_rows(self, [_piece(array, first, size) for array in rows], constants)
            for first in range(0, n, size)
        ]
        return [(np.concatenate(x) if n > size else np.asarray(x[0]))[:n] for x in zip(*pieces)]


def _piece(array: np.ndarray, first: int, size: int) -> np.ndarray:
    piece = array[first : first + size]
    return piece if len(piece) == size else pad_rows(piece, size)


@functools.partial(jax.jit, static_argnums=0)
def _over_rows(program: Program, rows: list[Array], settings: Array) -> list[Array]:
    return jax.vmap(lambda *row: program(*row, *settings))(*rows)


@dataclass(frozen=True)
class Kernel:
    """A loss ready for the solvers. Kernels that compute the same thing are equal."""

    program: Program
    update: Callable[[Array, Array], dict[str, Array]] | None
    loss: Loss = field(compare=False)
    y_shape: tuple[int, ...]

    def __call__(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of one row."""
        return RowTerms(*self.program(eta, y, *(settings[name] for name in sorted(settings))))

    def rows(self, eta: Array, y: Array, settings: Mapping[str, Array]) -> RowTerms:
        """The terms of every row, on the host or in a trace."""
        if isinstance(eta, np.ndarray):
            values = [settings[name] for name in sorted(settings)]
            return RowTerms(*self.program.on_host([eta, y], values))
        return jax.vmap(self, (0, 0, None))(eta, y, settings)

    def __reduce__(self) -> Any:
        return trace_loss, (self.loss, self.y_shape)


@dataclass(frozen=True)
class Mean:
    """The mean function of a loss, ready to apply to linear predictors on the host."""

    program: Program
    loss: Loss

    def __call__(self, eta: np.ndarray) -> np.ndarray:
        return np.array(self.program.on_host([eta], [])[0]) if len(eta) else eta

    def __reduce__(self) -> Any:
        return trace_mean, (self.loss,)


@float64()
def trace_loss(loss: Loss, y_shape: tuple[int, ...]) -> Kernel:
    """Trace a loss, or say in plain words why that cannot be done."""
    names = sorted(loss.settings)

    def terms(eta: Array, y: Array, *settings: Array) -> list[Array]:
        def value(eta: Array) -> Array:
            result = loss.function(eta, y, **dict(zip(names, settings)))
            return _scalar(result, f"The loss {loss.name!r}").astype(eta.dtype)

        return [value(eta), jax.grad(value)(eta), jax.hessian(value)(eta)]

    shapes = ((), y_shape, *[()] * len(names))
    identity = (loss.function, shapes) if loss.arguments is not None else None
    program = _trace(terms, shapes, identity, f"The loss {loss.name!r}")
    return Kernel(program, loss.update, loss, y_shape)


@float64()
def trace_mean(loss: Loss) -> Mean | None:
    """Trace the mean function of a loss, if it declares one."""
    mean, subject = loss.mean, f"The mean function of {loss.name!r}"
    if mean is None:
        return None
    identity = mean if loss.arguments is not None else None
    return Mean(_trace(lambda eta: [_scalar(mean(eta), subject)], ((),), identity, subject), loss)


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


_built_in: dict[object, Program] = {}


def _trace(
    function: RowFunction, shapes: tuple[tuple[int, ...], ...], identity: object, subject: str
) -> Program:
    """The program of `function`. A built-in one never changes, so its `identity` names it."""
    if identity in _built_in:
        return _built_in[identity]

    def specs(dtype: type) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]

    try:
        double = jax.make_jaxpr(function)(*specs(np.float64))
        fingerprint = identity or _fingerprint(double, specs(np.float64))
    except JaxregError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        other = f"failed on one row: {type(error).__name__}: {first_line}"
        cause = next((text for kind, text in CAUSES if isinstance(error, kind)), other)
        raise LossError(f"{subject} {cause}") from None
    jaxprs: dict[np.dtype, Any] = {np.dtype(np.float64): double}
    # A loss that mixes in float64 where JAX wants a single type runs in float64 alone.
    with contextlib.suppress(TypeError):
        jaxprs[np.dtype(np.float32)] = jax.make_jaxpr(function)(*specs(np.float32))
    program = Program(fingerprint, jaxprs)
    return program if identity is None else _built_in.setdefault(identity, program)


def _fingerprint(jaxpr: Any, specs: list[jax.ShapeDtypeStruct]) -> bytes:
    digest = hashlib.sha256(jax.jit(jaxpr_as_fun(jaxpr)).lower(*specs).as_text().encode())
    for constant in jaxpr.consts:
        digest.update(np.asarray(constant).tobytes())
    return digest.digest()
