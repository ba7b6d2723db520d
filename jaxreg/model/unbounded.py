"""Parameters that run to a limit, in a model with several predictors.

If they belong to further predictors, the limit is a simpler model, such as the Poisson within the
negative binomial. They are then held there, and the other terms are fitted as that model's.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from jaxreg.data.predictors import members_of
from jaxreg.errors import ConvergenceError, listing
from jaxreg.inference.directions import Directions
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.by_predictor import own
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.matrices import dense, has_entries
from jaxreg.linalg.subspaces import null_basis
from jaxreg.model.specification import Specification

COLLAPSED = 1e20
"""A squared `eta` of so many variances has left only six digits for the residuals."""
AT_LIMIT = 10
"""The solvers stop where less than 1e-6 of the curvature is left, which is beyond this."""
MEANINGS = {
    ("log_shape", 1): "the counts vary no more than Poisson counts do",
    ("zero", -1): "there are no excess zeros",
    ("zero", 1): "every outcome is an excess zero",
}
"""Of the usual names of predictors, at each limit."""


def refuse_collapse(solved: SolvedProblem) -> None:
    """A scale that shrinks on to rows that are fitted exactly has a likelihood without bound."""
    eta, curvature = solved.eta[:, 0], own(solved.terms.curvature)[:, 0]
    collapsed = curvature * np.maximum(eta**2, np.mean(eta**2) or 1) > COLLAPSED
    if solved.loss.likelihood and solved.loss.predictors and collapsed.any():
        raise ConvergenceError(
            f"The likelihood has no maximum: {collapsed.sum():,} of the rows are fitted exactly, "
            f"and their spread ({listing(solved.loss.predictors)}) shrinks to nothing. That "
            "happens in a level of one row, or where the response is constant. Give such rows no "
            "spread of their own."
        )


def is_further(spec: Specification, moved: np.ndarray) -> bool:
    """Whether the terms that are `moved` all belong to further predictors."""
    members = members_of(spec.sample.encoder)
    n_own = len(members) - len(spec.problem.kernel.loss.predictors)
    return bool(moved.any()) and not moved[: sum(len(x.terms) for x in members[:n_own])].any()


def is_step(spec: Specification, flat: Directions, coef: np.ndarray) -> bool:
    """Whether a predictor runs to both its limits, and so predicts some rows perfectly."""
    eta = spec.problem.design.matvec(flat.part_of(coef))
    return bool(((eta.min(axis=0) < -AT_LIMIT) & (eta.max(axis=0) > AT_LIMIT)).any())


def held(spec: Specification, flat: Directions, coef: np.ndarray) -> Specification:
    """Without these directions, which are fixed where `coef` has them."""
    problem, working, origin = spec.problem, spec.working, flat.part_of(coef)
    involved = has_entries(flat.signs(scipy.sparse.eye_array(len(coef), format="csr")))
    scale = flat.scale[involved] / flat.scale[involved].mean()
    inner = null_basis(dense(flat.vectors[:, involved]) * scale**2, involved, scale)
    design, terms = problem.design.times(inner), working.coordinates
    infinite = np.sign(terms.basis @ origin) * flat.moves(terms.basis)
    coordinates = Coordinates(terms.outer_point(origin), terms.basis @ inner)
    assert working.constant is not None
    constant = working.constant * ~working.constant[:, involved].any(axis=1, keepdims=True) @ inner
    return replace(
        spec,
        working=working._replace(design=design, coordinates=coordinates, constant=constant),
        problem=replace(problem, design=design, offset=problem.eta(origin)),
        infinite=infinite if spec.infinite is None else np.sign(spec.infinite + infinite),
    )


def at_limit(spec: Specification, solved: SolvedProblem) -> list[str]:
    """A sentence for each predictor that has infinite terms."""
    if spec.infinite is None:
        return []
    found, first = [], spec.reported.start
    for j, member in enumerate(members_of(spec.sample.encoder)):
        signs, first = spec.infinite[first : first + len(member.terms)], first + len(member.terms)
        if not signs.any():
            continue
        far = np.abs(solved.eta[:, j]) > np.abs(solved.eta[:, j]).max() / 2
        side = int(np.sign(solved.eta[far, j].sum()))
        where = "" if far.all() else f" in {far.sum():,} of the rows"
        meaning = MEANINGS.get((member.name, side), "the loss no longer depends on it")
        found.append(
            f"{member.name} runs to {'minus ' * (side < 0)}infinity{where}: {meaning}. These terms "
            f"are infinite: {listing(np.array(member.terms)[signs != 0], 20)}. The others, with "
            "their errors and replicates, are those of the simpler model at that limit."
        )
    return found


def empty_classes(spec: Specification) -> list[str]:
    """For unordered classes: each class that a level of a factor lacks."""
    classes, y, found = spec.sample.response.encoder.classes or (), spec.problem.y, []
    for part in spec.partitions:
        if part.has_levels and not part.predictor:
            counts = part.columns.scatter(np.eye(len(classes))[y.astype(int)])
            for level in np.flatnonzero(counts.any(axis=1) & ~counts.all(axis=1)):
                lacking = listing(repr(classes[k]) for k in np.flatnonzero(counts[level] == 0))
                found.append(f"{part.name} = {part.label(level)!r} has no row of {lacking}")
    return found
