"""The sentences of a summary that need the training data: how the fit was made, and what is odd."""

import numpy as np

from jaxreg.errors import listing
from jaxreg.inference import covariance
from jaxreg.inference.covariance import Covariance
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.support import Support
from jaxreg.model.absorbed import SHORT_PANEL
from jaxreg.model.specification import Specification
from jaxreg.penalties import Penalty
from jaxreg.strategy.sgd_options import SGD

METHODS = {
    "direct": "direct least squares",
    "newton": "Newton",
    "interior": "interior point",
    "smoothing": "Newton on a smoothed loss",
}
COMPARABLE_SIZE = 30
"""On fewer rows or events, a robust error is too noisy to compare with."""
DISAGREEMENT, OVERDISPERSION = 1.25, 1.2
"""Ratios that change a conclusion. Each must be passed by more than chance would explain."""
NO_RESIDUAL = 1e-6
"""A robust error below this share of the classical one comes from rows that are fitted exactly."""


def facts(
    spec: Specification,
    solved: SolvedProblem,
    penalty: Penalty,
    solver: str | SGD,
    distance: float | None,
) -> list[tuple[str, str]]:
    sample, problem, loss = spec.sample, solved.problem, solved.loss
    response, n_rows = sample.response.encoder, problem.n_rows
    found = [("Formula", spec.formula) if spec.formula else ("Response", response.name)]
    estimated = {} if loss.estimate is None else loss.estimate(np.ones(1), np.ones(1))
    values = (f", with an estimated {name} of {problem.settings[name]:.5g}" for name in estimated)
    found.append(("Loss", repr(loss) + "".join(values)))
    if response.classes is not None and (loss.binary or response.codes != response.classes):
        events = problem.counts @ (problem.y == response.codes[1])
        found.append(("Event", f"{response.name} = {response.classes[1]!r}, in {events:,.0f} rows"))
    if penalty.shrinks or penalty.firth:
        found.append(("Penalty", str(penalty)))
    rows = f"{n_rows:,}" + (f", standing for {solved.n:,.0f}" if solved.n != n_rows else "")
    rows += "".join(f"; {n:,} left out for {why}" for why, n in sample.rows.left_out.items())
    found.append(("Rows", rows))
    if spec.absorbed:
        sizes = (f"{part.name} ({len(part.levels):,} levels)" for part in spec.absorbed)
        found.append(("Absorbed", listing(sizes)))
    for role, column in spec.columns._asdict().items():
        if column is not None:
            text = "given" if column is True else listing(np.atleast_1d(column))
            found.append((role.capitalize(), text))
    return [*found, ("Solver", _solver(spec, solved, solver, distance))]


def _solver(
    spec: Specification, solved: SolvedProblem, solver: str | SGD, distance: float | None
) -> str:
    minimum = solved.minimum
    if minimum.sgd is not None:
        name = getattr(solver, "optimizer", None)
        return (
            f"SGD ({name if isinstance(name, str) else 'given optimizer'}), "
            f"{len(minimum.sgd.history):,} epochs, stopped {distance:.2g} standard errors from "
            "the optimum"
        )
    how = METHODS[minimum.method]
    if minimum.method == "newton" and spec.system is not None:
        how = "sequential quadratic programming"
    return how if minimum.method == "direct" else f"{how}, {minimum.solution.iterations} iterations"


def short_panel(spec: Specification) -> str | None:
    """A warning if each absorbed level has so few rows that its error biases the other terms.

    Least squares and Poisson regression have no such bias.
    """
    loss, problem = spec.problem.kernel.loss, spec.problem
    if not (spec.absorbed and loss.binary):
        return None
    finest = max(spec.absorbed, key=lambda part: len(part.levels))
    # A row of a share stands for as many trials as its weight.
    trials = problem.total * (spec.weight_scale if (problem.y % 1).any() else 1)
    if (length := trials / len(finest.levels)) >= SHORT_PANEL:
        return None
    return (
        f"With {length:.3g} rows for each level of {finest.name}, a binary model's estimates are "
        f"biased away from zero, by roughly {min(1, 1 / max(length - 1, 1)):.0%}: the incidental "
        "parameter problem. More levels do not reduce that, and the intervals do not allow for it."
    )


def notes(spec: Specification, solved: SolvedProblem) -> list[str]:
    found = [bias] if (bias := short_panel(spec)) else []
    if spec.system is not None:
        by_origin: dict[str, list[str]] = {}
        for statement in spec.system.statements:
            by_origin.setdefault(statement.origin, []).append(statement.text)
        found += [f"{name} means: {'; '.join(texts)}." for name, texts in by_origin.items() if name]
    if not solved.estimable.all():
        names = listing(np.array(spec.sample.terms)[~solved.estimable], 30)
        found.append(f"Constant or collinear with earlier terms, so not estimated: {names}.")
    if not solved.minimum.shape.convex and not solved.loss.exponential_family:
        found.append("The loss is not convex, so this is a local minimum; start= may find another.")
    return found


def disagreement(
    spec: Specification,
    solved: SolvedProblem,
    support: Support,
    robust: Covariance,
    reports_classical: bool,
) -> list[str]:
    """A note if classical and robust standard errors differ by more than chance would make them."""
    terms = solved.basis
    usable = solved.estimable & (support.size(terms) >= COMPARABLE_SIZE)
    classical = covariance.classical(solved).standard_errors(terms)
    ratios = robust.matrix.standard_errors(terms) / classical
    usable &= np.isfinite(ratios) & (ratios > NO_RESIDUAL)
    gaps, found = np.where(usable, np.abs(np.log(ratios)), 0), []
    excess = solved.pearson * solved.weight_scale
    are_counts = solved.known_dispersion and solved.problem.y.max() > 1
    if are_counts and excess > OVERDISPERSION + 3 * np.sqrt(2 / max(solved.df_resid, 1)):
        found.append(
            f"The counts are overdispersed: their Pearson dispersion is {excess:.3g}, not 1."
        )
    if found or gaps.max() > np.log(DISAGREEMENT) + 2 / np.sqrt(solved.n):
        worst = int(np.argmax(gaps))
        advice = ' Prefer cov_type="HC3" or the bootstrap.' if reports_classical else ""
        found.append(
            f"Classical and robust standard errors disagree: for {spec.sample.terms[worst]} the "
            f"robust one is {ratios[worst]:.2f} times the classical.{advice}"
        )
    return found
