"""`Fit`: the estimates of a model, what can be inferred from them, and predictions."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxreg.backend import first_column, float64
from jaxreg.errors import OptionError, check_choice, warn
from jaxreg.inference.binding import user_coefficients
from jaxreg.inference.covariance import standard_errors
from jaxreg.intervals import boundary, wald
from jaxreg.intervals.chain_tests import holm
from jaxreg.model import limits
from jaxreg.model.evidence import Evidence, Record
from jaxreg.model.predictor import KINDS, Predictor
from jaxreg.model.summary import Summary

if TYPE_CHECKING:
    from jaxreg.model.bootstrap import Bootstrap


def _statistic(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit.evidence.statistics, name), doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable: each Series or DataFrame that it gives is a new one."""

    predictor: Predictor
    evidence: Evidence | Record

    @classmethod
    def of(cls, evidence: Evidence) -> "Fit":
        setup, estimate = evidence.setup, evidence.estimate
        coef = user_coefficients(estimate, estimate.coef[None])[0]
        encoder, outcome = setup.sample.encoder, setup.sample.response.outcome
        return cls(
            Predictor(encoder, coef, estimate.loss, estimate.mean, outcome, setup.columns), evidence
        )

    def __repr__(self) -> str:
        return f"<Fit: {self.predictor.loss!r}, {len(self.terms)} terms, {self.n_obs:,} rows>"

    objective = _statistic("objective", "The mean loss plus the penalty.")
    loglik = _statistic("loglik", "With all its constants, as R gives it.")
    aic = _statistic("aic", "As in R, an estimated dispersion counts as a parameter.")
    deviance = _statistic("deviance", "For the squared loss, the residual sum of squares.")
    null_deviance = _statistic("null_deviance", "With the intercept and the offset alone.")
    r_squared = _statistic("r_squared", "Uncentred if the model has no intercept.")
    dispersion = _statistic("dispersion", "For the squared loss, the residual variance.")

    @property
    def terms(self) -> pd.Index:
        return pd.Index(self.predictor.terms, name="term")

    def by_term(self, values: np.ndarray, name: str) -> pd.Series:
        """Values as a Series by term, with NaN for the redundant terms."""
        return pd.Series(
            np.where(self.evidence.basis.any(axis=1), values, np.nan), self.terms, name=name
        )

    @property
    def coef(self) -> pd.Series:
        return self.by_term(self.predictor.coef, "estimate")

    @property
    def se(self) -> pd.Series:
        """Standard errors. Under constraints they are those of the fit if no inequality bound."""
        return self.by_term(
            standard_errors(self.evidence.basis, self.evidence.covariance.matrix), "se"
        )

    @property
    def cov(self) -> pd.DataFrame:
        rows = np.where(self.coef.isna().to_numpy()[:, None], np.nan, self.evidence.basis)
        return pd.DataFrame(rows @ self.evidence.covariance.matrix @ rows.T, self.terms, self.terms)

    @property
    def is_ordinary(self) -> bool:
        """Whether no penalty or nearby constraint spoils the usual tests."""
        edge = self.evidence.boundary
        return not self.evidence.shrinks and (edge is None or not len(edge.geometry.near(0.025).A))

    @property
    def statistic(self) -> pd.Series:
        """t or z values. NaN under a penalty, or unless every constraint is clearly slack."""
        return self.test_statistics(self.se)

    def test_statistics(self, se: pd.Series) -> pd.Series:
        valid = np.full(len(se), self.is_ordinary)
        if (edge := self.evidence.boundary) is not None:
            valid &= edge.ranges[0] < edge.ranges[1]
        return (self.coef / se).where(valid).rename("statistic")

    @property
    def p_values(self) -> pd.Series:
        return wald.p_values(self.statistic, self.evidence.covariance.df).rename("p_value")

    @property
    def n_obs(self) -> int:
        """The rows used, counting their frequencies."""
        return self.evidence.n_obs

    @property
    def df_resid(self) -> float:
        return self.evidence.df_resid

    @property
    def active(self) -> list[str]:
        """The constraints that bind."""
        return list(self.evidence.active)

    @property
    def classes(self) -> tuple[Any, Any] | None:
        """For a response with two values: the non-event and the event."""
        return self.predictor.outcome.classes

    @property
    def settings(self) -> dict[str, float]:
        """The settings of the loss, such as Huber's estimated scale."""
        return dict(self.evidence.settings)

    @property
    def history(self) -> pd.Series | None:
        """For SGD, the objective after each epoch."""
        descent = self.training("The history").estimate.outcome.descent
        if descent is None:
            return None
        epochs = pd.RangeIndex(1, len(descent.history) + 1, name="epoch")
        return pd.Series(descent.history, epochs, name="objective", copy=True)

    @property
    def residuals(self) -> pd.Series:
        """The response less the predicted mean, for the rows used."""
        y = self.training("Residuals").estimate.problem.y
        return (first_column(y) - self.predict()).rename("residual")

    def training(self, what: str) -> Evidence:
        if not isinstance(self.evidence, Evidence):
            raise OptionError(
                f"{what} cannot be had from a saved model, which has no training rows."
            )
        return self.evidence

    @float64()
    def conf_int(self, level: float = 0.95, *, side: str = "both") -> pd.DataFrame:
        """Intervals by term, which under constraints hold on and near the boundary too.

        With `side` "lower" or "upper" they are one-sided. Under a penalty they are NaN.
        """
        if self.evidence.shrinks:
            warn(limits.SHRUNKEN)
        return self._limits(level, side)

    def _limits(self, level: float, side: str = "both") -> pd.DataFrame:
        evidence, coef, tail = self.evidence, self.coef.to_numpy(), limits.tail_of(level, side)
        if evidence.shrinks:
            found = np.full((2, len(coef)), np.nan)
        elif (edge := evidence.boundary) is None:
            found = wald.limits(coef, self.se.to_numpy(), tail, evidence.covariance.df)
            found = limits.finish(found, coef, side, None)
        else:
            found = boundary.limits(edge.geometry, coef, evidence.basis, tail)
            found = limits.finish(found, coef, side, edge.ranges)
        return limits.as_frame(found, self.terms)

    @float64()
    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, standard errors, t or z values, p-values and intervals, by term."""
        df = self.evidence.covariance.df
        return limits.coefficient_table(self.coef, self.se, self.statistic, df, self._limits(level))

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """For the logistic loss: exp(coef) and its interval, by term."""
        return self._exponentiated("logit", "odds_ratio", level)

    def relativities(self, level: float = 0.95) -> pd.DataFrame:
        """For a log link: exp(coef) and its interval, with each factor's base level at 1."""
        table = self._exponentiated("log", "relativity", level).assign(base=False)
        order = list(table.index)
        for factor in self.predictor.encoder.factors:
            if None in factor.terms and len(factor.terms) > 1:
                at = factor.terms.index(None)
                name = f"{factor.name}[T.{factor.levels[at]}]"
                table.loc[name] = [1.0, 1.0, 1.0, True]
                order.insert(
                    order.index(factor.terms[at - 1]) + 1 if at else order.index(factor.terms[1]),
                    name,
                )
        return table.loc[order]

    def _exponentiated(self, link: str, name: str, level: float) -> pd.DataFrame:
        if self.predictor.loss.link != link:
            raise OptionError(
                f"exp(coef) is not such a ratio for the {self.predictor.loss!r} loss."
            )
        with float64():
            return np.exp(pd.concat([self.coef.rename(name), self._limits(level)], axis=1))

    def constraint_tests(self, level: float = 0.95) -> pd.DataFrame:
        """Whether the data reject each chain. `rejected` allows for the number of chains."""
        tested = self.evidence.tested
        if tested is None:
            raise OptionError(
                "Only a fit with constraints and no shrinking penalty has such tests."
            )
        adjusted = holm(tested.p_values)
        columns = {"statistic": tested.statistics, "p_value": tested.p_values, "p_holm": adjusted}
        rejected = adjusted < limits.tail_of(level, "lower")
        return pd.DataFrame(
            {**columns, "rejected": rejected}, pd.Index(tested.chains, name="chain")
        )

    @property
    def free_coef(self) -> pd.Series | None:
        """The estimates without the constraints, if there are any."""
        tested = self.evidence.tested
        return None if tested is None else self.by_term(tested.free, "free")

    @float64()
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        *,
        threshold: float | None = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """One prediction for each row of `new`, with NaN where it has a gap.

        Args:
            new: a frame or an array; by default the rows of the fit. pandas gives a Series.
            kind: "mean", "linear" (eta), "rate" (the mean for an exposure of 1) or "class".
            threshold: the mean from which a row is classed as an event; 0.5 by default.
            offset, exposure: needed only if the fit took them as arrays.
        """
        if new is None:
            check_choice("kind", kind, KINDS)
            if offset is not None or exposure is not None:
                raise OptionError('offset= and exposure= need the rows too. Or use kind="rate".')
            evidence = self.training("Predictions without new data")
            sample, eta = evidence.setup.sample, evidence.estimate.eta.copy()
            if kind == "rate" and sample.log_exposure is not None:
                eta -= sample.log_exposure
            index = sample.rows.index[sample.rows.used]
        else:
            rows = self.predictor.read(new, kind, offset, exposure)
            eta, index = self.predictor.eta(rows), rows.labels
        values = self.predictor.convert(eta, kind, threshold)
        return values if index is None else pd.Series(values, index, name=kind)

    def summary(self, level: float = 0.95) -> Summary:
        """The fit in words and tables, with how its standard errors were made."""
        from jaxreg.model.reporting import fit_summary

        return fit_summary(self, level)

    def bootstrap(
        self,
        n_replicates: int = 2000,
        *,
        seed: int = 0,
        scheme: str = "auto",
        device: Any = None,
        cluster: Any = None,
        strata: Any = None,
        block_length: int | None = None,
        wild_weights: str | None = None,
    ) -> "Bootstrap":
        """Refit on resampled data. Replicate `i` depends on the seed and on `i` alone.

        Args:
            scheme: "pairs", "stratified", "cluster", "bayesian", "poisson", "moving_block",
                "stationary_block" or, for the squared loss, "residual", "wild" or "wild_cluster".
                "auto" follows the fit's clusters, and is otherwise pairs.
            device: "cpu", "gpu" or JAX devices; by default those of the fit.
            cluster: a column or an array, in place of the fit's clusters.
            strata: a column or an array; for "stratified" it defaults to a two-class response.
            block_length: by default the cube root of the number of rows.
            wild_weights: "rademacher", "mammen" or "webb".
        """
        from jaxreg.model.bootstrap import resample

        options = scheme, cluster, strata, block_length, wild_weights
        return resample(self, n_replicates, seed, device, *options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without its training rows, for `jaxreg.load`."""
        from jaxreg.model.saving import save

        save(self, path)
