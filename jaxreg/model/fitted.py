"""A fitted model as the package sees it, and its tables by term. `Fit` is its public face."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse

from jaxreg.data import columns as col
from jaxreg.data.matrix import ModelMatrix
from jaxreg.errors import OptionError
from jaxreg.inference.covariance import Linear
from jaxreg.inference.ties import user_coefficients
from jaxreg.intervals import wald
from jaxreg.intervals.analytic import Analytic
from jaxreg.intervals.chain_tests import holm
from jaxreg.linalg.matrices import Matrix, has_entries, row_norms, scale_columns
from jaxreg.losses.links import LINKS
from jaxreg.model import absorbed, limits
from jaxreg.model.bins import Profile
from jaxreg.model.inference import Inference, Training
from jaxreg.model.penalized import prior_terms
from jaxreg.model.predictor import Predictor
from jaxreg.runtime.backend import float64

MAX_COVARIANCE_TERMS = 20_000
"""The square matrix of this many terms takes 3 GB."""
USUAL_TAIL = 0.025


@dataclass(frozen=True)
class FittedModel:
    """Each Series or DataFrame that it gives is a new one."""

    predictor: Predictor
    inference: Inference
    profile: Profile | None = None
    """Of the training rows, if the model was read from a file that has it."""

    @classmethod
    def of(cls, training: Training) -> "FittedModel":
        spec, solved = training.spec, training.solved
        coef = user_coefficients(solved, solved.coef[None])[0]
        predictor = Predictor(
            encoder=spec.sample.encoder,
            coef=coef[spec.reported],
            loss=solved.loss,
            mean=solved.mean,
            response=spec.sample.response.encoder,
            columns=spec.columns,
            effects=absorbed.effects(coef, spec.absorbed),
            null=spec.null,
        )
        return cls(predictor, training)

    def training(self, what: str) -> Training:
        if not isinstance(self.inference, Training):
            raise OptionError(
                f"{what} cannot be had from a saved model, which has no training rows."
            )
        return self.inference

    def training_rows(self, what: str) -> pd.DataFrame:
        """The rows of the user's table that the fit used."""
        rows = self.training(f"{what} without new data").spec.sample.rows
        if rows.frame is None:
            raise OptionError(f"{what} of a fit from arrays need the rows: pass X again.")
        return col.as_frame(rows.frame)[rows.used]

    @cached_property
    def _terms(self) -> pd.Index:
        return pd.Index(self.predictor.terms)

    @property
    def terms(self) -> pd.Index:
        return self._terms.rename("term")

    @cached_property
    def estimable(self) -> np.ndarray:
        found, infinite = has_entries(self.inference.basis), self.inference.infinite
        return found if infinite is None else found & (infinite == 0)

    def by_term(self, values: np.ndarray, name: str) -> pd.Series:
        """Values as a Series by term, with NaN for the redundant terms."""
        return pd.Series(np.where(self.estimable, values, np.nan), self.terms, name=name)

    @property
    def coef(self) -> pd.Series:
        found, infinite = self.by_term(self.predictor.coef, "estimate"), self.inference.infinite
        return (
            found if infinite is None else found.mask(infinite != 0, np.copysign(np.inf, infinite))
        )

    @cached_property
    def _errors(self) -> np.ndarray:
        return self.inference.covariance.matrix.standard_errors(self.inference.basis)

    @property
    def se(self) -> pd.Series:
        return self.by_term(self._errors, "se")

    @property
    def cov(self) -> pd.DataFrame:
        if len(self.terms) > MAX_COVARIANCE_TERMS:
            raise OptionError(
                f"The covariance of {len(self.terms):,} terms is past the limit of "
                f"{MAX_COVARIANCE_TERMS:,}. Their standard errors are in se."
            )
        basis = self.inference.basis
        matrix = self.inference.covariance.matrix.between(basis, basis)
        matrix = np.where(np.outer(self.estimable, self.estimable), matrix, np.nan)
        return pd.DataFrame(matrix, self.terms, self.terms)

    @cached_property
    def linear_terms(self) -> Linear:
        slopes = scipy.sparse.eye_array(len(self.estimable), format="csr")
        return Linear(
            np.where(self.estimable, self.predictor.coef, np.nan), self.inference.basis, slopes
        )

    @property
    def reported(self) -> slice:
        """Among all the terms, which with absorbed effects start with an intercept."""
        first = int(bool(self.predictor.effects))
        return slice(first, first + len(self.estimable))

    def linear(self, estimate: np.ndarray, rows: Matrix) -> Linear:
        """Quantities with these slopes over all the terms."""
        slopes = rows[:, self.reported] if self.predictor.effects else rows
        if not self.predictor.effects or (rows != 0).sum() == (slopes != 0).sum():
            return Linear(estimate, slopes @ self.inference.basis, slopes)
        working = self.training("An interval that involves absorbed effects").spec.working
        return Linear(estimate, working.coordinates.contrasts(rows), slopes)

    @cached_property
    def analytic(self) -> Analytic:
        edge = self.inference.boundary
        return Analytic(self.inference.covariance, None if edge is None else edge.geometry)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether no penalty or nearby constraint spoils the usual tests."""
        if self.inference.shrinks:
            return False
        return self.inference.boundary is None or not self.analytic.is_near(USUAL_TAIL)

    def where_testable(self, values: np.ndarray, name: str) -> pd.Series:
        """By term. NaN for a perfect fit, under a penalty, or near a constraint."""
        valid = (self._errors != 0) & self.is_ordinary & ~self.inference.withheld
        if (edge := self.inference.boundary) is not None:
            valid &= edge.ranges[0] < edge.ranges[1]
        return self.by_term(np.where(valid, values, np.nan), name)

    @cached_property
    def _df(self) -> np.ndarray:
        return self.inference.covariance.df_of(self.linear_terms)

    @property
    def df(self) -> pd.Series:
        return self.by_term(self._df, "df")

    @property
    @float64()
    def statistic(self) -> pd.Series:
        centre = self.inference.covariance.centre(self.linear_terms)
        return self.where_testable(centre / self._errors, "statistic")

    @property
    def p_values(self) -> pd.Series:
        return self.by_term(wald.p_values(self.statistic.to_numpy(), self._df), "p_value")

    def limits_of(self, targets: Linear, tail: float, se: np.ndarray) -> np.ndarray:
        if self.inference.shrinks:
            return np.full((2, len(se)), np.nan)
        return self.without_withheld(targets, self.analytic.limits(targets, tail, se))

    def without_withheld(self, targets: Linear, ends: np.ndarray) -> np.ndarray:
        """Limits, with NaN for each target that involves a term under a stated penalty."""
        if not (withheld := self.inference.withheld).any():
            return ends
        return np.where(has_entries(targets.slopes[:, withheld])[None], np.nan, ends)

    @property
    def strengths(self) -> pd.DataFrame:
        table = pd.DataFrame(self.inference.strengths, columns=["term", "edf", "alpha", "sd"])
        return table.set_index("term").astype(float)

    def unseen_loadings(self, X: ModelMatrix) -> list[Matrix]:
        """For each predictor: what new shrunk levels add to it, per standard normal effect.

        Each has shape (rows, new effects).
        """
        predictor, sd = self.predictor, np.zeros((X.width, 1))
        for prior, found in zip(prior_terms(predictor.encoder, 0), self.inference.strengths):
            sd[prior.columns] = 0 if prior.is_smooth else found.sd
        if predictor.loss.has_several:
            sd = sd * predictor.owners[self.reported]
        design, columns = X.of_new_levels()
        return [scale_columns(design, own) for own in sd[columns].T]

    def unseen_errors(self, X: ModelMatrix) -> np.ndarray:
        """The standard deviation of the effects of new shrunk levels, shape (rows, predictors)."""
        return np.column_stack([row_norms(own) for own in self.unseen_loadings(X)])

    def in_priors(self, smooth_only: bool = False) -> np.ndarray:
        """Whether each term is a column of `s(...)` or, unless `smooth_only`, of `shrunk(...)`."""
        found, encoder = np.zeros(len(self.estimable), bool), self.predictor.encoder
        for prior in prior_terms(encoder, encoder.intercept):
            found[prior.places] = prior.is_smooth or not smooth_only
        return found

    @float64()
    def limits(self, level: float, side: str = "both") -> pd.DataFrame:
        terms, edge = self.linear_terms, self.inference.boundary
        found = self.limits_of(terms, limits.tail_of(level, side), self._errors)
        if not self.inference.shrinks:
            found = limits.finish(found, terms.estimate, side, edge and edge.ranges)
            found = self.without_withheld(terms, found)
        return limits.as_frame(found, self.terms)

    def table(self, level: float) -> pd.DataFrame:
        name = "z" if np.isinf(self.inference.covariance.df) else "t"
        columns = {"estimate": self.coef, "se": self.se, name: self.statistic}
        return pd.DataFrame({**columns, "p_value": self.p_values, **self.limits(level)})

    @property
    def ratio(self) -> str | None:
        """What exp(coef) is called, if it means something."""
        link = self.predictor.loss.link
        return None if link is None else LINKS[link].ratio

    def exponentiated(self, table: pd.DataFrame) -> pd.DataFrame:
        """The estimates and limits of a table as ratios."""
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "lower", "upper"]][: self.predictor.n_linked])
        return ratios.rename(columns={"estimate": self.ratio})

    def with_base_levels(self, ratios: pd.DataFrame) -> pd.DataFrame:
        """With a row of ones in its place for each factor's base level, marked in `base`."""
        places, names = [], []
        for factor in self.predictor.encoder.factors:
            if None in factor.terms and ratios.index.isin(factor.terms).any():
                at = factor.terms.index(None)
                neighbour = ratios.index.get_loc(factor.terms[at - 1 if at else 1])
                places.append(neighbour + (0.25 if at else -0.25))
                names.append(f"{factor.name}[T.{factor.levels[at]}]")
        bases = pd.DataFrame(1.0, pd.Index(names, name="term"), ratios.columns).assign(base=True)
        both = pd.concat([ratios.assign(base=False), bases][: 1 + bool(names)])
        return both.iloc[np.argsort(np.r_[np.arange(len(ratios)), places], kind="stable")]

    def constraint_tests(self, level: float) -> pd.DataFrame:
        tested = self.inference.tested
        if tested is None:
            raise OptionError(
                "Only a fit with constraints and no shrinking penalty has such tests."
            )
        adjusted = holm(tested.p_values)
        columns = {"statistic": tested.statistics, "p_value": tested.p_values, "p_holm": adjusted}
        rejected = adjusted < limits.tail_of(level, "lower")
        index = pd.Index(tested.chains, name="chain")
        return pd.DataFrame({**columns, "rejected": rejected}, index)

    @property
    def free_coef(self) -> pd.Series | None:
        tested = self.inference.tested
        return None if tested is None else self.by_term(tested.free, "free")
