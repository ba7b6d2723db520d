"""The sentences of a summary that need the training data: how the fit was made, and what is odd."""

import numpy as np

from jaxreg.errors import listing
from jaxreg.inference import sandwiches
from jaxreg.inference.covariance import Covariance, Errors
from jaxreg.inference.solved import SolvedProblem
from jaxreg.inference.support import Support
from jaxreg.model.absorbed import SHORT_PANEL
from jaxreg.model.specification import Specification
from jaxreg.model.unbounded import at_limit
from jaxreg.penalties import Penalty
from jaxreg.strategy.sgd_options import SGD

METHODS = {
    "direct": "direct least squares",
    "newton": "Newton",
    "interior": "interior point",
    "smoothing": "Newton on a smoothed loss",
}
DISAGREEMENT = 1.25
"""A ratio that changes a conclusion. It must be passed by more than chance would explain."""
VERY_SKEWED = 0.2
"""A squared skewness of this share of a term's rows leaves its mean far from normal."""
LEAST_ROWS = 30
"""With fewer, the t distribution is wide enough for a moderate skewness."""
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
    found += [(f"Predictor {name}", text) for name, text in spec.further.items() if text != "~ 1"]
    if loss.classes:
        counts = np.bincount(problem.y.astype(int), problem.counts)
        sizes = (
            f"{label!r} ({count:,.0f})" for label, count in zip(response.classes or (), counts)
        )
        found.append(("Classes", (" < " if loss.classes == "ordered" else ", ").join(sizes)))
    elif response.classes is not None and (loss.binary or response.codes != response.classes):
        events = problem.counts @ (problem.y == response.codes[1])
        found.append(("Event", f"{response.name} = {response.classes[1]!r}, in {events:,.0f} rows"))
    if penalty.shrinks or penalty.firth:
        found.append(("Penalty", str(penalty)))
    if solved.chosen is not None and solved.chosen.method is not None:
        is_estimated = solved.known_dispersion and not solved.prior_has_model_dispersion
        how = ", with Pearson's dispersion" * (is_estimated and solved.chosen.method == "REML")
        found.append(("Strengths", f"by {solved.chosen.method}{how}"))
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


def cautions(spec: Specification, solved: SolvedProblem) -> list[str]:
    """What is both a warning at the fit and a note in its summary."""
    return [*filter(None, [_short_panel(spec)]), *at_limit(spec, solved)]


def _short_panel(spec: Specification) -> str | None:
    """A warning if each absorbed level has so few rows that its error biases the other terms.

    Least squares and Poisson regression have no such bias.
    """
    loss, problem = spec.problem.kernel.loss, spec.problem
    if not (spec.absorbed and (loss.binary or loss.has_several)):
        return None
    finest = max(spec.absorbed, key=lambda part: len(part.levels))
    # A row of a share stands for as many trials as its weight.
    trials = problem.total * (spec.weight_scale if (problem.y % 1).any() else 1)
    if (length := trials / len(finest.levels)) >= SHORT_PANEL:
        return None
    if loss.has_several:
        return (
            f"With {length:.3g} rows for each level of {finest.name}, the effects take up part of "
            f"the spread, so {listing(loss.predictors)} understates it: the incidental parameter "
            "problem. More levels do not reduce that."
        )
    return (
        f"With {length:.3g} rows for each level of {finest.name}, a binary model's estimates are "
        f"biased away from zero, by roughly {min(1, 1 / max(length - 1, 1)):.0%}: the incidental "
        "parameter problem. More levels do not reduce that. The default intervals allow for it "
        "only to first order."
    )


def notes(spec: Specification, solved: SolvedProblem) -> list[str]:
    found = cautions(spec, solved)
    if solved.band is not None and not (solved.band.enough or solved.is_constant):
        found.append(
            "The bootstrap gives errors where the sandwich has none, but for an extreme quantile "
            "with so few rows beyond it, its intervals can be too short as well."
        )
    if spec.system is not None:
        by_origin: dict[str, list[str]] = {}
        for statement in spec.system.statements:
            by_origin.setdefault(statement.origin, []).append(statement.text)
        found += [f"{name} means: {'; '.join(texts)}." for name, texts in by_origin.items() if name]
    if not solved.estimable.all():
        names = listing(np.array(spec.sample.terms)[~solved.estimable], 30)
        found.append(f"Constant or collinear with earlier terms, so not estimated: {names}.")
    if not (
        solved.minimum.shape.convex or solved.loss.exponential_family or solved.loss.has_several
    ):
        found.append("The loss is not convex, so this is a local minimum; start= may find another.")
    return found


def of_errors(
    spec: Specification, solved: SolvedProblem, covariance: Covariance, errors: Errors
) -> list[str]:
    """What a reader who compares them with another program's should know."""
    found = []
    if solved.is_overdispersed:
        excess = solved.as_variance(solved.pearson)
        found.append(
            f"The data are overdispersed: their Pearson dispersion is {excess:.3g}, not 1."
        )
    if errors.kind is None and covariance.is_sandwich:
        theirs = "CR1" if errors.clusters.codes else "classical"
        found.append(
            "The errors assume only that the mean is right. "
            f'cov_type="{theirs}" gives those of R and Stata.'
        )
    is_named = errors.kind not in (None, "classical")
    if is_named and (thin := errors.support().is_thin(solved.basis)).any():
        found.append(
            "These terms rest on a handful of rows, events or clusters, so this sandwich can "
            "be far too small for them, which the default is not: "
            f"{listing(np.array(spec.sample.terms)[thin], 30)}."
        )
    df = covariance.satterthwaite
    if df is not None and df.skewness**2 > VERY_SKEWED * max(df.by_term.min(), LEAST_ROWS):
        found.append(
            f"The residuals have a skewness of {abs(df.skewness):.3g}, which is much for the rows. "
            "The degrees of freedom allow for that, but the intervals may still be too short."
        )
    if solved.problem.has_lasso:
        found.append("Tests and intervals are centred on the estimates less the lasso's bias.")
    elif covariance.bias is not None and solved.loss.has_several:
        found.append(
            "With so many terms for the rows the estimates are biased, so tests and intervals are "
            'centred on the estimates less their first-order bias. cov_type="classical" leaves '
            "that out."
        )
    elif covariance.bias is not None:
        found.append(
            "With so few events for each term the estimates are biased away from zero, so "
            "tests and intervals are centred on the estimates less their first-order bias. "
            'cov_type="classical" leaves that out, and jaxreg.firth() corrects the estimates.'
        )
    return found


def disagreement(
    spec: Specification, solved: SolvedProblem, support: Support, robust: Covariance, chosen: bool
) -> list[str]:
    """A note if classical and robust standard errors differ by more than chance would make them.

    `chosen` says that the classical ones were asked for. For a binary loss they may be the default.
    """
    terms = solved.basis
    classical = sandwiches.modelled(solved, solved.dispersion).standard_errors(terms)
    ratios = robust.of_sampling.standard_errors(terms) / classical
    usable = (
        solved.estimable & ~support.is_thin(terms) & np.isfinite(ratios) & (ratios > NO_RESIDUAL)
    )
    gaps = np.where(usable, np.abs(np.log(ratios)), 0)
    if not gaps.max() > np.log(DISAGREEMENT) + 2 / np.sqrt(solved.n):
        return []
    worst = int(np.argmax(gaps))
    would_be_robust = chosen and not solved.loss.binary
    advice = "Leave out cov_type, or use" if would_be_robust else 'Prefer cov_type="HC3" or'
    return [
        f"Classical and robust standard errors disagree: for {spec.sample.terms[worst]} the robust "
        f"one is {ratios[worst]:.2f} times the classical. {advice} the bootstrap."
    ]
