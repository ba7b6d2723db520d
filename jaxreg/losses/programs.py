"""Traces a function of one row into a program that later changes to Python's state cannot touch.

A user's function is traced afresh at each fit, since a closure or a global may have changed.
Programs with the same text and constants are then shared, so nothing compiles twice.
"""

import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxreg.errors import JaxregError, LossError, traced_error
from jaxreg.runtime.backend import WIDE_VECTORS, Array, float64, pad_rows
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.devices import on_host
from jaxreg.runtime.threads import in_parallel

SIZES = 512, 4096, 16384, 65536
"""The only row counts that the host ever compiles a program for."""
MOST_PIECES = 3
"""Rows go in pieces of the least size of which they need no more than this many."""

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
        "jnp.exp for math.exp. To pick from a tuple by y, make it an array first.",
    ),
)

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Program:
    """A function of one row that gives a list of arrays. Its fingerprint decides what it equals."""

    fingerprint: object
    # JAX takes the repr of what it maps over, and printing a jaxpr is slow.
    in_type: Callable[[np.dtype], Any] = field(compare=False, repr=False)
    """The function for arguments of a type, or None if it cannot run in that type."""

    def __call__(self, *arguments: Array) -> list[Array]:
        dtype = arguments[0].dtype
        return self.in_type(dtype)(*[jnp.asarray(a, dtype) for a in arguments])

    def on_host(self, rows: list[np.ndarray], settings: list[Array]) -> list[np.ndarray]:
        """Each output, for all the rows."""
        n = len(rows[0])
        size = piece_size(n)
        constants = np.array(settings, rows[0].dtype) if settings else ()

        def launch(first: int) -> list[Array]:
            with on_host():
                return _over_rows(self, [_piece(array, first, size) for array in rows], constants)

        # Waking XLA's thread takes as long as a small piece does, so it is done once for them all.
        launched = {first: launch(first) for first in range(0, n, size)[:MOST_PIECES]}
        if n <= size:
            return [np.asarray(output)[:n] for output in launched[0]]
        wholes = [np.empty((n, *output.shape[1:]), output.dtype) for output in launched[0]]

        def fill(first: int) -> None:
            for whole, output in zip(wholes, launched.get(first) or launch(first)):
                whole[first : first + size] = np.asarray(output)[: n - first]

        list((in_parallel if n > MOST_PIECES * SIZES[-1] else map)(fill, range(0, n, size)))
        return wholes


def piece_size(n_rows: int) -> int:
    return next((size for size in SIZES if n_rows <= MOST_PIECES * size), SIZES[-1])


def _piece(array: np.ndarray, first: int, size: int) -> np.ndarray:
    piece = array[first : first + size]
    return piece if len(piece) == size else pad_rows(piece, size)


@functools.partial(jit, static_argnums=[0], compiler_options=WIDE_VECTORS)
def _over_rows(program: Program, rows: list[Array], settings: Array) -> list[Array]:
    return jax.vmap(lambda *row: program(*row, *settings))(*rows)


def _specs(shapes: Shapes, dtype: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def jaxpr_of(function: Callable[..., Any], shapes: Shapes, dtype: Any, subject: str) -> Any:
    """The trace of `function`, or an error that says in plain words why there is none."""
    try:
        with jax.numpy_rank_promotion("allow"):
            return jax.make_jaxpr(function)(*_specs(shapes, dtype))
    except JaxregError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        other = f"failed on one row: {type(error).__name__}: {first_line}"
        cause = next((text for kind, text in CAUSES if isinstance(error, kind)), other)
        raise LossError(f"{subject} {cause}") from None


_by_identity: dict[object, Program] = {}


def trace(function: Callable[..., Any], shapes: Shapes, identity: object, subject: str) -> Program:
    """The program of `function`. If it can never change, an `identity` spares tracing it again."""
    if identity in _by_identity:
        return _by_identity[identity]
    double = jaxpr_of(function, shapes, np.float64, subject)
    if any(isinstance(constant, jax.core.Tracer) for constant in double.consts):
        raise traced_error(subject)

    @functools.cache
    def in_type(dtype: np.dtype) -> Any:
        if dtype == np.float64:
            return jaxpr_as_fun(double)
        try:
            with float64():
                return jaxpr_as_fun(jaxpr_of(function, shapes, dtype, subject))
        except LossError:  # It mixes in float64 where JAX wants a single type.
            return None

    if identity is None:
        in_type(np.dtype(np.float32))  # Later, it might be another function.
    program = Program(identity or _digest(double, shapes), in_type)
    return program if identity is None else _by_identity.setdefault(identity, program)


def _digest(jaxpr: Any, shapes: Shapes) -> bytes:
    lowered = jax.jit(jaxpr_as_fun(jaxpr)).lower(*_specs(shapes, np.float64))
    digest = hashlib.sha256(lowered.as_text().encode())
    for constant in jaxpr.consts:
        digest.update(np.asarray(constant).tobytes())
    return digest.digest()


def real_number(result: Any, subject: str) -> Array:
    """What a function of one row returned, or an error if that has no derivative."""
    if result is None or isinstance(result, tuple | list | dict):
        found = "nothing" if result is None else f"a {type(result).__name__}"
    elif jnp.shape(result) != ():
        found = f"an array of shape {jnp.shape(result)}"
    elif not jnp.issubdtype(jnp.result_type(result), jnp.floating):
        found = f"a value of type {jnp.result_type(result)}, which has no derivative"
    else:
        return jnp.asarray(result)
    raise LossError(f"{subject} must return one real number (a scalar) for a row, not {found}.")
