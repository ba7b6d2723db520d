"""Refuses a loss that contradicts its own traits, or that reads past its response."""

import functools
import inspect

import jax
import numpy as np

from jaxreg.errors import DataError, LossError
from jaxreg.losses.definition import CUT, Loss
from jaxreg.losses.kernel import Kernel
from jaxreg.losses.links import LINKS
from jaxreg.losses.predictions import Mean
from jaxreg.losses.programs import piece_size
from jaxreg.runtime.devices import on_host

MEANS = np.array([0.2, 0.4, 0.7])
"""Where the traits are tried. These are valid means and responses under every link."""
AGREEMENT = 1e-6
"""Two ways to one value agree this well, even if the user's has float32 constants."""


def check_arguments(loss: Loss) -> None:
    """Refuse a user's function whose arguments show that it expects another call."""
    if loss.arguments is not None or not inspect.isfunction(loss.function):
        return
    arguments = inspect.signature(loss.function).parameters
    first_two = list(arguments)[:2]
    if first_two[1:] == ["eta"] or first_two == ["y_true", "y_pred"]:
        raise LossError(
            f"The loss {loss.name!r} takes ({', '.join(first_two)}), but is called with the linear "
            "predictor first, as (eta, y). Swap its arguments."
        )
    given = {*first_two, *loss.settings, *loss.predictors, CUT}
    for name, argument in arguments.items():
        is_named = argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if is_named and argument.default is argument.empty and name not in given:
            raise LossError(
                f"The loss {loss.name!r} has no value for {name!r}. To estimate it, put "
                f'@jaxreg.loss(predictors=("{name}",)) above the function. To fix it, use '
                "functools.partial."
            )


def check_columns(loss: Loss, n_columns: int) -> None:
    if loss.y_columns not in (None, n_columns):
        wanted = "one response column" if loss.y_columns == 1 else f"{loss.y_columns} columns"
        hint = (
            " For successes out of trials, give their share as the response and the trials as "
            "weights."
        )
        raise DataError(
            f"The {loss.name} loss takes {wanted}, not {n_columns}." + hint * (loss.y_columns == 1)
        )


def check_loss(kernel: Kernel, mean: Mean | None, n_rows: int) -> None:
    """It tries as many rows as take the program that a fit of `n_rows` compiles anyway."""
    loss, size = kernel.loss, piece_size(n_rows)
    if kernel.y_shape:
        _check_indices(kernel)
    elif not kernel.eta_shape:
        traits = loss.link, loss.exponential_family, loss.squared, loss.canonical
        settings = tuple(loss.settings.items())
        if fault := _contradiction(kernel, mean and mean.program, traits, settings, size):
            raise LossError(f"The loss {loss.name!r} declares {fault}.")


@functools.lru_cache(maxsize=256)
def _contradiction(
    kernel: Kernel, mean: object, traits: tuple, settings: tuple, size: int
) -> str | None:
    link, exponential_family, squared, canonical = traits
    means = np.resize(MEANS, size)
    eta = means if link is None else LINKS[link].eta(means)

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        return not np.allclose(first, second, AGREEMENT, AGREEMENT)

    if link is None and not canonical:
        return None
    own, swapped = (kernel.rows(eta, y, dict(settings)) for y in (means, 1 - means))
    if squared and differ(swapped.value, (1 - means - eta) ** 2):
        return "squared=True, but is not (y - eta)**2"
    if canonical and differ(own.curvature, swapped.curvature):
        return "canonical=True, but its curvature depends on y"
    if link and exponential_family and differ(own.slope, 0 * eta):
        return f"an exponential family with link={link!r}, but is not least where the mean is y"
    if link and kernel.loss.mean not in (None, LINKS[link].mean):
        with on_host():
            if differ(jax.vmap(kernel.loss.mean)(eta), means):
                return f"link={link!r}, but its mean is not the inverse of that link"
    return None


@functools.lru_cache(maxsize=256)
def _check_indices(kernel: Kernel) -> None:
    """JAX would give the last column for an index that is past it."""
    from jax.experimental import checkify

    def value(etas: jax.Array, y: jax.Array) -> jax.Array:
        """Checking the derivatives too can take minutes, if they have loops."""
        eta, further = kernel.loss.arguments_from(list(etas))
        return kernel.loss(eta, y, **further)

    with on_host():
        row = np.ones(kernel.eta_shape or 1), np.ones(kernel.y_shape)
        found = jax.jit(checkify.checkify(value, checkify.index_checks))(*row)[0].get()
    if found:
        raise LossError(
            f"The loss {kernel.loss.name!r} has an index out of range. The response has "
            f"{kernel.y_shape[0]} columns, y[0] to y[{kernel.y_shape[0] - 1}]."
        )
