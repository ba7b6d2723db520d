"""The sentences of a summary that need the training data: how the fit was made, and what is odd."""

import numpy as np

from jaxreg.errors import listing
from jaxreg.inference import covariance
from jaxreg.inference.estimate import Estimate
from jaxreg.inference.support import Support
from jaxreg.model.setup import Setup
from jaxreg.penalties import Penalty
from jaxreg.solvers.sgd_options import SGD

METHODS = {
    "direct": "direct least squares",
    "newton": "Newton",
    "interior": "interior point",
    "smoothing": "Newton on a smoothed loss",
}


def facts(
    setup: Setup, estimate: Estimate, penalty: Penalty, solver: str | SGD
) -> list[tuple[str, str]]:
    sample, outcome = setup.sample, estimate.outcome
    response, n_rows = sample.response.outcome, len(estimate.eta)
    found = [("Formula", setup.formula) if setup.formula else ("Response", response.name)]
    loss = repr(estimate.loss)
    if estimate.loss.update is not None:
        loss += f", with an estimated scale of {estimate.problem.settings['scale']:.5g}"
    found.append(("Loss", loss))
    if response.classes is not None and (
        estimate.loss.binary or response.codes != response.classes
    ):
        events = estimate.problem.counts @ (estimate.problem.y == response.codes[1])
        found.append(("Event", f"{response.name} = {response.classes[1]!r}, in {events:,.0f} rows"))
    if penalty.shrinks or penalty.firth:
        found.append(("Penalty", str(penalty)))
    rows = f"{n_rows:,}" + (f", standing for {estimate.n:,.0f}" if estimate.n != n_rows else "")
    left_out = {
        "missing values": sample.rows.n_missing,
        "zero weight": len(sample.rows.used) - n_rows - sample.rows.n_missing,
    }
    rows += "".join(f"; {n:,} left out for {why}" for why, n in left_out.items() if n)
    found.append(("Rows", rows))
    for role, column in setup.columns._asdict().items():
        if column is not None:
            text = "given" if column is True else listing(np.atleast_1d(column))
            found.append((role.capitalize(), text))
    if outcome.descent is not None:
        name = getattr(solver, "optimizer", None)
        how = f"SGD ({name if isinstance(name, str) else 'given optimizer'}), "
        how += f"{len(outcome.descent.history):,} epochs, stopped {estimate.distance:.2g} "
        return [*found, ("Solver", how + "standard errors from the optimum")]
    how = METHODS[outcome.method]
    if outcome.method == "newton" and setup.system is not None:
        how = "sequential quadratic programming"
    steps = "" if outcome.method == "direct" else f", {outcome.solution.iterations} iterations"
    return [*found, ("Solver", how + steps)]


def notes(setup: Setup, estimate: Estimate) -> list[str]:
    found = []
    if setup.system is not None:
        by_origin: dict[str, list[str]] = {}
        for statement in setup.system.statements:
            by_origin.setdefault(statement.origin, []).append(statement.text)
        found += [f"{name} means: {'; '.join(texts)}." for name, texts in by_origin.items() if name]
    if setup.design.redundant.any():
        names = listing(np.array(setup.sample.terms)[setup.design.redundant], 30)
        found.append(f"Constant or collinear with earlier terms, so not estimated: {names}.")
    if not estimate.outcome.shape.convex and not estimate.loss.exponential_family:
        found.append("The loss is not convex, so this is a local minimum; start= may find another.")
    return found


def disagreement(setup: Setup, estimate: Estimate, support: Support, kind: str) -> list[str]:
    """A note if classical and robust standard errors differ by more than chance would make them."""
    rows = setup.design.basis
    usable = rows.any(axis=1) & (support.size(rows) >= 30)
    robust = covariance.covariance(
        estimate, "HC1" if kind == "classical" else kind, setup.sample.clusters
    )
    ratios = covariance.standard_errors(rows, robust.matrix) / covariance.standard_errors(
        rows, covariance.classical(estimate)
    )
    gaps = np.where(usable & np.isfinite(ratios) & (ratios > 1e-6), np.abs(np.log(ratios)), 0)
    found = []
    excess = estimate.pearson * estimate.weight_scale
    spread_out = estimate.known_dispersion and estimate.problem.y.max() > 1
    if spread_out and excess > 1.2 + 3 * np.sqrt(2 / max(estimate.df_resid, 1)):
        found.append(
            f"The counts are overdispersed: their Pearson dispersion is {excess:.3g}, not 1."
        )
    if found or gaps.max() > np.log(1.25) + 2 / np.sqrt(estimate.n):
        worst = int(np.argmax(gaps))
        advice = ' Prefer cov_type="HC3" or the bootstrap.' if kind == "classical" else ""
        found.append(
            f"Classical and robust standard errors disagree: for {setup.sample.terms[worst]} the "
            f"robust one is {ratios[worst]:.2f} times the classical.{advice}"
        )
    return found
