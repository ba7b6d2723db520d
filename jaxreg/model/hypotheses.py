"""Tests after a fit, in the user's names: stated hypotheses, and each term of the formula."""

import functools
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

from jaxreg.constraints import Terms
from jaxreg.constraints.text import parse
from jaxreg.errors import OptionError, check_choice, listing, warn
from jaxreg.inference import joint_tests, sandwiches
from jaxreg.inference.covariance import Covariance, Linear
from jaxreg.inference.joint_tests import Test
from jaxreg.inference.solved import SolvedProblem
from jaxreg.linalg.matrices import has_entries, row_norms
from jaxreg.linalg.small import DEPENDENT_ROWS
from jaxreg.model.fitted import FittedModel
from jaxreg.strategy.representation import MAX_BORDER

TOO_FEW = (
    "has no p-value: the data have too few clusters, or rows with a residual, for so many "
    'restrictions at once. Test fewer, or use the bootstrap\'s test or cov_type="classical".'
)


def _require_ordinary(model: FittedModel) -> None:
    if not model.is_ordinary:
        why = (
            "A penalty biases the estimates" if model.inference.shrinks else "A constraint is near"
        )
        raise OptionError(f"{why}, so such a test would not hold its level. Fit without it.")


def stated(model: FittedModel, texts: Sequence[str]) -> Linear:
    """What the hypotheses say is zero, without any that repeats the others."""
    _require_ordinary(model)
    if not texts or not all(isinstance(text, str) for text in texts):
        raise OptionError('Give each hypothesis as text, as in test("a == b", "c == 0").')
    names = Terms(model.terms)
    relations = [relation for text in texts for relation in parse(text, names).relations]
    for relation in relations:
        if not (relation.equality and relation.terms):
            raise OptionError(f"A hypothesis is an equation of terms, unlike {relation.label!r}.")
    involved = np.unique(np.concatenate([relation.terms for relation in relations]))
    if len(unknown := involved[~model.estimable[involved]]):
        raise OptionError(f"{listing(model.terms[unknown])} has no estimate, so cannot be tested.")
    rows, bounds = np.zeros((len(relations), len(involved))), np.array([r.bound for r in relations])
    for row, relation in zip(rows, relations):
        row[np.searchsorted(involved, relation.terms)] = relation.weights
    unit = rows / (lengths := row_norms(rows))[:, None]
    _, triangle, order = scipy.linalg.qr(unit.T, mode="economic", pivoting=True)
    kept = np.sort(order[: np.sum(np.abs(np.diag(triangle)) > DEPENDENT_ROWS)])
    if not np.allclose(rows @ np.linalg.lstsq(unit, bounds / lengths)[0], bounds):
        raise OptionError("The hypotheses contradict each other.")
    terms = model.linear_terms.take(involved)
    mixture = scipy.sparse.csr_array(rows[kept])
    estimate, contrasts, slopes = (mixture @ part for part in terms[:3])
    return Linear(estimate - bounds[kept], contrasts, slopes)


def checked(test: Test, what: str = "The test") -> Test:
    if np.isnan(test.p_value):
        warn(f"{what} {TOO_FEW}")
    return test


def restricted(solved: SolvedProblem, targets: Linear) -> SolvedProblem:
    design = solved.problem.design
    if design.n_coef > MAX_BORDER and has_entries(targets.contrasts[:, design.n_border :]).any():
        raise OptionError(
            f"The levels of a factor cannot be restricted in a model of over {MAX_BORDER:,} terms. "
            "Use the fit's Wald test."
        )
    if (found := joint_tests.restricted(solved, targets)) is None:
        raise OptionError("The fit under the hypothesis did not converge. Use the fit's Wald test.")
    return found


def anova(model: FittedModel, kind: str) -> pd.DataFrame:
    """Each term is tested after all those that do not contain it."""
    check_choice("test", kind, ("wald", "lr"))
    _require_ordinary(model)
    encoder, covariance, terms = (
        model.predictor.encoder,
        model.inference.covariance,
        model.linear_terms,
    )
    places = np.arange(encoder.intercept, len(model.terms))
    solved = model.training("A likelihood ratio test").solved if kind == "lr" else None

    @functools.cache
    def least_without(columns: tuple[int, ...]) -> float:
        assert solved is not None
        at = restricted(solved, terms.take(list(columns))) if columns else solved
        return joint_tests.objective(solved, at)

    def test(own: np.ndarray, relatives: np.ndarray) -> Test:
        if solved is None:
            targets = joint_tests.after(covariance, terms.take(own), terms.take(relatives))
            return joint_tests.wald_test(covariance, targets)
        modelled = Covariance(sandwiches.modelled(solved, 1), np.inf, "")
        targets = joint_tests.after(modelled, terms.take(own), terms.take(relatives))
        rise = least_without((*own, *relatives)) - least_without(tuple(relatives))
        return joint_tests.likelihood_ratio_test(solved, covariance, targets, rise)

    found = {}
    for term in encoder.formula_terms:
        above = (places[x.columns] for x in encoder.formula_terms if term.variables < x.variables)
        columns = places[term.columns], np.concatenate([places[:0], *above])
        own, relatives = (part[model.estimable[part]] for part in columns)
        if not len(own) or _is_stood_in_for(model, own, np.concatenate(columns)):
            found[term.name] = Test(np.nan, 0, np.nan)
        elif len(own) + len(relatives) > MAX_BORDER:
            warn(
                f"{term.name} is not tested, since that involves over {MAX_BORDER:,} coefficients."
            )
            found[term.name] = Test(np.nan, len(own), np.nan)
        else:
            found[term.name] = checked(test(own, relatives), term.name)
    table = pd.DataFrame(found.values(), pd.Index(found, name="term"), Test._fields)
    return table.rename(columns={"statistic": "chi2"}).drop(columns="df_denominator")


def _is_stood_in_for(model: FittedModel, own: np.ndarray, left_out: np.ndarray) -> bool:
    """Whether a redundant column of another term would take the place of these."""
    if (null := model.predictor.null) is None:
        return False
    return bool(null[model.reported][own].any() and not np.delete(model.estimable, left_out).all())
