"""Penalties on the coefficients of the user's own columns. The intercept is never penalised."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from jaxreg.errors import check_between

if TYPE_CHECKING:
    from numpy import ndarray


class Strengths(NamedTuple):
    """A penalty over the terms of a model: `l1 @ abs(coef) + l2 @ coef**2`."""

    l1: "ndarray"
    l2: "ndarray"


@dataclass(frozen=True)
class Penalty:
    """Adds `l1 * sum(abs(coef)) + l2 * sum(coef**2)`, or Firth's term, to the mean loss."""

    name: str = "none"
    l1: float = 0.0
    l2: float = 0.0
    firth: bool = False
    standardize: bool = False

    @property
    def shrinks(self) -> bool:
        """Whether estimates are biased toward zero on purpose."""
        return self.l1 > 0 or self.l2 > 0

    def resolve(self, scale: "ndarray") -> Strengths:
        """`scale` is what each term's coefficient is multiplied by: 0 if it is not penalised."""
        return Strengths(self.l1 * scale, self.l2 * scale**2)

    def __str__(self) -> str:
        return self.name + (" on standardised columns" if self.standardize else "")


def ridge(alpha: float, *, standardize: bool = False) -> Penalty:
    """`alpha * sum(coef**2)`. With `standardize`, each `coef` is first times its column's SD."""
    alpha = check_between("alpha", alpha, 0, closed=True)
    return Penalty(f"ridge({alpha:g})", l2=alpha, standardize=standardize)


def lasso(alpha: float, *, standardize: bool = False) -> Penalty:
    """`alpha * sum(abs(coef))`, which sets some coefficients to exactly zero."""
    alpha = check_between("alpha", alpha, 0, closed=True)
    return Penalty(f"lasso({alpha:g})", l1=alpha, standardize=standardize)


def elastic_net(alpha: float, l1_ratio: float = 0.5, *, standardize: bool = False) -> Penalty:
    """`lasso(alpha * l1_ratio)` plus `ridge(alpha * (1 - l1_ratio))`."""
    alpha = check_between("alpha", alpha, 0, closed=True)
    share = check_between("l1_ratio", l1_ratio, 0, 1, closed=True)
    name = f"elastic_net({alpha:g}, {share:g})"
    return Penalty(name, l1=alpha * share, l2=alpha * (1 - share), standardize=standardize)


def firth() -> Penalty:
    """Firth's bias correction, which gives finite estimates under separation."""
    return Penalty("Firth's correction", firth=True)
