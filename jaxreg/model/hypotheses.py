"""Tests after a fit, in the user's names: stated hypotheses, and each term of the formula."""

import functools
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.constraints import Terms
from jaxreg.constraints.text import Relation, parse
from jaxreg.data.encoders import FormulaTerm
from jaxreg.data.predictors import tested_terms
from jaxreg.errors import ConstraintError, OptionError, check_choice, listing, warn
from jaxreg.inference import joint_tests
from jaxreg.inference.covariance import Linear
from jaxreg.inference.joint_tests import Test
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.matrices import has_entries, row_norms
from jaxreg.model.absorbed import as_terms
from jaxreg.model.fitted import FittedModel
from jaxreg.model.inference import FIXED_ROW, Training
from jaxreg.model.penalized import prior_terms, prior_weights
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.wild_test import flipping, wild_test
from jaxreg.strategy.estimability import null_vector
from jaxreg.strategy.representation import MAX_BORDER

SPANNED = 1e-9
"""A row of which less than this share lies outside the span of others repeats them."""
AGREEMENT = 1e-6
"""Hypotheses that repeat each other must agree to within this share of their terms."""
ANOVA_TESTS = ("wald", "lr")
TOO_FEW = (
    "the data have too few clusters, or rows with a residual, for so many restrictions at once"
)


class Untestable(OptionError):
    """Its message says why. In a table of tests it costs one row, and not the table."""


def _require_ordinary(model: FittedModel) -> None:
    if not model.is_ordinary:
        why = (
            "A penalty biases the estimates" if model.inference.shrinks else "A constraint is near"
        )
        raise OptionError(f"{why}, so such a test would not hold its level. Fit without it.")


def equations(texts: Sequence[str], terms: Iterable[str]) -> list[Relation]:
    if not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError('Give each hypothesis as text, as in test("a == b", "c == 0").')
    names = Terms(terms)
    try:
        relations = [relation for text in texts for relation in parse(text, names).relations]
    except (ConstraintError, OptionError) as error:
        raise OptionError(str(error).replace("Constraint", "Hypothesis", 1)) from None
    for relation in relations:
        if not (relation.equality and relation.terms):
            raise OptionError(f"A hypothesis is an equation of terms, unlike {relation.label!r}.")
    return relations


def stated(model: FittedModel, texts: Sequence[str]) -> Linear:
    """What the hypotheses say is zero, without any that the others or the constraints imply."""
    _require_ordinary(model)
    relations = equations(texts, model.terms)
    involved = np.unique(np.concatenate([relation.terms for relation in relations]))
    if len(unknown := involved[~model.estimable[involved]]):
        raise OptionError(f"{listing(model.terms[unknown])} has no estimate, so cannot be tested.")
    if len(biased := involved[model.inference.withheld[involved]]):
        raise OptionError(
            f"A penalty biases {listing(model.terms[biased])}, so a test would not hold."
        )
    rows, bounds = np.zeros((len(relations), len(involved))), np.array([r.bound for r in relations])
    for row, relation in zip(rows, relations):
        row[np.searchsorted(involved, relation.terms)] = relation.weights
    terms = model.linear_terms.take(involved)
    freedom = _freedom(model, involved)
    gaps, free = rows @ terms.estimate - bounds, rows @ freedom
    kept = _independent(free, row_norms(rows * row_norms(freedom)))
    unit = free[kept] / (lengths := row_norms(free[kept]))[:, None]
    implied = free @ np.linalg.lstsq(unit, gaps[kept] / lengths)[0]
    sizes = np.abs(rows) @ np.abs(terms.estimate) + np.abs(bounds)
    if (np.abs(implied - gaps) > AGREEMENT * sizes + SPANNED * np.abs(model.coef).max()).any():
        also = " or the constraints" * (model.inference.boundary is not None)
        raise OptionError(f"The hypotheses contradict each other{also}.")
    if not len(kept):
        raise OptionError("The constraints already impose the hypotheses.")
    mixture = scipy.sparse.csr_array(rows[kept])
    return Linear(gaps[kept], mixture @ terms.contrasts, mixture @ terms.slopes)


def _freedom(model: FittedModel, places: np.ndarray) -> np.ndarray:
    """The ways in which these terms can move within the equality constraints, as columns."""
    if (edge := model.inference.boundary) is None:
        return np.eye(len(places))
    contrasts, moves = model.inference.basis[places], (edge.ranges[0] < edge.ranges[1])[places]
    spread = edge.geometry.inverse.between(contrasts, contrasts) * np.outer(moves, moves)
    scale = np.sqrt(np.where(moves, np.diag(spread), 1))
    values, vectors = np.linalg.eigh(spread / scale / scale[:, None])
    return (scale * moves)[:, None] * vectors * np.sqrt(np.where(values > FIXED_ROW, values, 0))


def _independent(rows: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The positions of the rows that earlier ones do not span, to a share of these `lengths`."""
    rest, kept = rows / np.where(lengths > 0, lengths, 1)[:, None], []
    for j, row in enumerate(rest):
        if (size := row @ row) > SPANNED**2:
            rest[j + 1 :] -= np.outer(rest[j + 1 :] @ row / size, row)
            kept.append(j)
    return np.array(kept, int)


def _why_untested(model: FittedModel) -> str:
    if (covariance := model.inference.covariance).is_void:
        return f"the standard errors are {covariance.method}"
    return TOO_FEW if (model.se > 0).any() else "the fit is perfect"


def checked(model: FittedModel, test: Test) -> Test:
    if np.isnan(test.p_value):
        warn(f"The test has no p-value: {_why_untested(model)}.")
    return test


def _require_no_lasso(solved: SolvedProblem) -> None:
    if solved.problem.has_lasso:
        raise OptionError(
            "A test that refits would keep the lasso's bias. Use the fit's Wald test."
        )


def _restricted(solved: SolvedProblem, targets: Linear) -> SolvedProblem:
    design = solved.problem.design
    if design.n_coef > MAX_BORDER and has_entries(targets.contrasts[:, design.n_border :]).any():
        raise Untestable(
            f"The levels of a factor cannot be restricted in a model of over {MAX_BORDER:,} terms. "
            "Use the fit's Wald test."
        )
    if (found := joint_tests.restricted(solved, targets)) is None:
        raise Untestable("The fit under the hypothesis did not converge. Use the fit's Wald test.")
    return found


def by_wild_bootstrap(
    model: FittedModel, local: LocalProblem, texts: Sequence[str], streams: np.ndarray
) -> Test:
    """With the clusters or blocks of a bootstrap, and a replicate for each of the `streams`."""
    solved, targets = local.solved, stated(model, texts)
    if has_entries(targets.slopes[:, model.in_priors()]).any():
        raise OptionError(
            "A wild bootstrap cannot allow for the bias of s(...) or shrunk(...). Use the "
            "fit's test or anova."
        )
    _require_no_lasso(solved)
    clusters, weights = flipping(local.prepared, solved)
    null = _restricted(solved, targets)
    return checked(model, wild_test(null, targets, clusters, weights, streams))


def anova(model: FittedModel, kind: str) -> pd.DataFrame:
    """Each term is tested after all those that do not contain it."""
    check_choice("test", kind, ANOVA_TESTS)
    _require_ordinary(model)
    test = functools.partial(_wald, model) if kind == "wald" else _likelihood_ratio(model)
    terms, rows = tested_terms(model.predictor.encoder), []
    df: float
    for term in terms:
        chi2, df, p_value, note = np.nan, 0, np.nan, ""
        try:
            own, relatives = _testable(model, term)
            if (df := len(own)) + len(relatives) > MAX_BORDER:
                raise Untestable(f"it involves over {MAX_BORDER:,} coefficients")
            found = (
                test(own, relatives) if term.prior is None else _penalized(model, own, relatives)
            )
            chi2, df, p_value, _ = found
            note = _why_untested(model) if np.isnan(p_value) else ""
        except Untestable as why:
            note = str(why)
        rows.append((chi2, df, p_value, note))
    index = pd.Index([term.name for term in terms], name="term")
    table = pd.DataFrame(rows, index, ["chi2", "df", "p_value", "note"])
    return table if table["note"].any() else table.drop(columns="note")


def _wald(model: FittedModel, own: np.ndarray, relatives: np.ndarray) -> Test:
    covariance, terms = model.inference.covariance, model.linear_terms
    # The hypothesis is best stated by the model's covariance, which has no noise from residuals.
    if covariance.satterthwaite is not None:
        matrix = covariance.satterthwaite.model
    elif len(own) + len(relatives) > covariance.df and covariance.is_clustered:
        return Test(np.nan, len(own), np.nan)
    else:
        matrix = covariance.matrix
    targets = joint_tests.after(matrix, terms.take(own), terms.take(relatives))
    return joint_tests.wald_test(covariance, targets)


def _penalized(model: FittedModel, own: np.ndarray, relatives: np.ndarray) -> Test:
    covariance, terms = model.inference.covariance, model.linear_terms
    encoder = model.predictor.encoder
    targets = joint_tests.after(covariance.matrix, terms.take(own), terms.take(relatives))
    weights = prior_weights(prior_terms(encoder, encoder.intercept), len(model.terms))
    return joint_tests.penalized_test(covariance, targets, not weights[:, own].any(axis=0).all())


def _likelihood_ratio(model: FittedModel) -> Callable[[np.ndarray, np.ndarray], Test]:
    solved, terms = model.training("A likelihood ratio test").solved, model.linear_terms
    _require_no_lasso(solved)

    @functools.cache
    def least_without(columns: tuple[int, ...]) -> float:
        at = _restricted(solved, terms.take(list(columns))) if columns else solved
        return joint_tests.objective(solved, at)

    def test(own: np.ndarray, relatives: np.ndarray) -> Test:
        modelled = solved.curvature.as_covariance()
        targets = joint_tests.after(modelled, terms.take(own), terms.take(relatives))
        rise = least_without((*own, *relatives)) - least_without(tuple(relatives))
        return joint_tests.likelihood_ratio_test(solved, model.inference.covariance, targets, rise)

    return test


def _testable(model: FittedModel, term: FormulaTerm) -> tuple[np.ndarray, np.ndarray]:
    """The free coefficients of a term, and of those that contain it."""
    encoder = model.predictor.encoder
    places = np.arange(encoder.intercept, len(model.terms))
    above = (places[x.columns] for x in tested_terms(encoder) if term.variables < x.variables)
    columns = places[term.columns], np.concatenate([places[:0], *above])
    if (infinite := model.inference.infinite) is not None and infinite[np.r_[columns]].any():
        raise Untestable("it involves an infinite coefficient. Compare loglik without it")
    own, relatives = (part[model.estimable[part]] for part in columns)
    if not len(own):
        raise Untestable("it is constant, or collinear with other terms")
    if model.inference.withheld[own].any():
        raise Untestable("a penalty biases it")
    if _is_stood_in_for(model, own, np.concatenate(columns)):
        raise Untestable("it is collinear with another term, which would take its place")
    if model.inference.boundary is None or len(own) + len(relatives) > MAX_BORDER:
        return own, relatives
    free = _freedom(model, both := np.r_[relatives, own])
    kept = _independent(free, row_norms(free))
    if not (is_own := kept >= len(relatives)).any():
        raise Untestable("the constraints fix it")
    return both[kept[is_own]], both[kept[~is_own]]


def _is_stood_in_for(model: FittedModel, own: np.ndarray, left_out: np.ndarray) -> bool:
    """Whether a redundant column that stays in the model depends on these."""
    null, estimable, predictor = model.predictor.null, model.estimable, model.predictor
    if null is None or not null[model.reported][own].any() or np.delete(estimable, left_out).all():
        return False
    if estimable[left_out].all():
        return True
    # There are redundant columns on both sides, as when two interactions have empty cells.
    if not isinstance(model.inference, Training):
        raise Untestable("it may be collinear with another term, which only the rows can tell")
    if predictor.loss.has_several:
        raise Untestable("it may be collinear with another term")
    working = model.inference.spec.working
    staying = working.redundant.copy()
    staying[model.reported][left_out] = False
    X = as_terms(predictor.encoder.encode(model.training_rows("The tests")).X)
    null = null_vector(X, len(staying) > X.width, working._replace(redundant=staying))
    return null is not None and bool(null[model.reported][own].any())
