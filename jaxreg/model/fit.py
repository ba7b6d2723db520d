"""`Fit`: the estimates of a model, what can be inferred from them, and predictions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxreg.errors import OptionError, check_choice, warn
from jaxreg.inference.influence import cooks_distance, total_leverage
from jaxreg.inference.joint_tests import Test, wald_test
from jaxreg.losses.definition import RowFunction
from jaxreg.model import hypotheses, limits, margins, predictions
from jaxreg.model.bootstrap import Bootstrap, resample
from jaxreg.model.fitted import FittedModel
from jaxreg.model.held_out import Roles, score
from jaxreg.model.rating import rating_table
from jaxreg.model.reporting import fit_summary
from jaxreg.model.scorecard import Scorecard, scorecard
from jaxreg.model.summary import Summary
from jaxreg.model.unscored import on_unseen
from jaxreg.model.validation import Validation, validate
from jaxreg.resampling.preparation import Choices
from jaxreg.runtime.backend import first_column, float64


def _statistic(name: str, doc: str) -> Any:
    return property(lambda fit: getattr(fit._model.inference.statistics, name), doc=doc)


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model. It is immutable: each Series or DataFrame that it gives is a new one."""

    _model: FittedModel

    def __repr__(self) -> str:
        return (
            f"<Fit: {self._model.predictor.loss!r}, {len(self.terms)} terms, {self.n_obs:,} rows>"
        )

    objective = _statistic("objective", "The mean loss plus the penalty.")
    loglik = _statistic("loglik", "With all its constants, as R gives it.")
    aic = _statistic("aic", "As in R, an estimated dispersion counts as a parameter.")
    deviance = _statistic("deviance", "For the squared loss, the residual sum of squares.")
    null_deviance = _statistic("null_deviance", "With the intercept and the offset alone.")
    r_squared = _statistic("r_squared", "Uncentred if the model has no intercept.")
    dispersion = _statistic("dispersion", "For the squared loss, the residual variance.")

    @property
    def terms(self) -> pd.Index:
        return self._model.terms.copy(deep=True)

    @property
    def coef(self) -> pd.Series:
        return self._model.coef

    @property
    def se(self) -> pd.Series:
        """Standard errors. Under constraints they are those of the fit if no inequality bound."""
        return self._model.se

    @property
    def cov(self) -> pd.DataFrame:
        return self._model.cov

    @property
    def statistic(self) -> pd.Series:
        """t or z values. NaN under a penalty, or unless every constraint is clearly slack."""
        return self._model.statistic

    @property
    def p_values(self) -> pd.Series:
        return self._model.p_values

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each term's test and interval; infinite for z."""
        return self._model.df

    @property
    def absorbed(self) -> dict[str, pd.Series]:
        """For each factor after the bar in the formula, its effects by level.

        The first factor's include the intercept. The others' are relative to their first levels.
        """
        return self._model.predictor.absorbed()

    @property
    def n_obs(self) -> int:
        """The rows used, counting their frequencies."""
        return self._model.inference.n_obs

    @property
    def df_resid(self) -> float:
        """The rows less the coefficients. Under a penalty, less the trace of the hat matrix."""
        return self._model.inference.df_resid

    @property
    def edf(self) -> float:
        """The effective number of coefficients: the trace of the hat matrix."""
        return float(self.n_obs - self.df_resid)

    @property
    def strengths(self) -> pd.DataFrame:
        """For each `s(...)` and `shrunk(...)`: its `edf`, its `alpha`, and the `sd` of levels."""
        return self._model.strengths

    @property
    def active(self) -> list[str]:
        """The constraints that bind."""
        return list(self._model.inference.active)

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The labels of the response in order. Of two, the second is the event."""
        return self._model.predictor.response.classes

    @property
    def settings(self) -> dict[str, float]:
        """The settings of the loss, such as Huber's estimated scale."""
        return dict(self._model.inference.settings)

    @property
    def history(self) -> pd.Series | None:
        """For SGD, the objective after each epoch."""
        run = self._model.training("The history").solved.minimum.sgd
        if run is None:
            return None
        epochs = pd.RangeIndex(1, len(run.history) + 1, name="epoch")
        return pd.Series(run.history, epochs, name="objective", copy=True)

    @property
    def residuals(self) -> Any:
        """The response less the predicted mean, for the rows used.

        For classes it is a table: 1 for the row's own class, less each probability.
        """
        y = self._model.training("Residuals").solved.problem.y
        if self._model.predictor.loss.classes:
            return np.eye(len(self.classes or ()))[y.astype(int)] - self.predict()
        return (first_column(y) - self.predict()).rename("residual")

    def conf_int(self, level: float = 0.95, *, side: str = "both") -> pd.DataFrame:
        """Intervals by term, which under constraints hold on and near the boundary too.

        With `side` "lower" or "upper" they are one-sided. Under `penalty=` they are NaN for
        the terms that it holds.
        """
        if self._model.inference.shrinks:
            warn(limits.SHRUNKEN)
        return self._model.limits(level, side)

    def table(self, level: float = 0.95) -> pd.DataFrame:
        """Estimates, standard errors, t or z values, p-values and intervals, by term."""
        return self._model.table(level)

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        """For the logistic loss: exp(coef) and its interval, by term."""
        return self._ratios("odds_ratio", level)

    def relativities(self, level: float = 0.95) -> pd.DataFrame:
        """For a log link: exp(coef) and its interval, with each factor's base level at 1."""
        return self._model.with_base_levels(self._ratios("relativity", level))

    def _ratios(self, name: str, level: float) -> pd.DataFrame:
        model = self._model
        if model.ratio != name:
            raise OptionError(
                f"exp(coef) is not such a ratio for the {model.predictor.loss!r} loss."
            )
        return model.exponentiated(model.limits(level).assign(estimate=model.coef))

    def constraint_tests(self, level: float = 0.95) -> pd.DataFrame:
        """Whether the data reject each chain. `rejected` allows for the number of chains."""
        return self._model.constraint_tests(level)

    @property
    def free_coef(self) -> pd.Series | None:
        """The estimates without the constraints, if there are any."""
        return self._model.free_coef

    @float64()
    def predict(
        self,
        new: Any = None,
        kind: str = "mean",
        *,
        threshold: float | None = None,
        at: Any = None,
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "error",
    ) -> Any:
        """One prediction for each row of `new`, with NaN where it has a gap.

        Args:
            new: a frame or an array; by default the rows of the fit. pandas gives a Series.
            kind: "mean", "linear" (eta), "rate" (the mean for an exposure of 1), "class", or
                "terms": a table of each formula term's part of eta. Classes have "probabilities",
                which are their mean too. With further predictors there are "parameters", each on
                its natural scale; "zero", the chance of one; "quantile"; and "survival".
            at: the shares of quantiles, or the times of a survival curve. A list gives a table.
            threshold: the mean from which a row is classed as an event; 0.5 by default.
            offset, exposure: needed only if the fit took them as arrays.
            unseen: a level that the fit lacked, or an undefined term such as `log(-1)`, is an
                "error", or its row is "missing".
        """
        model = on_unseen(self._model, unseen)
        return predictions.predict(model, new, kind, threshold, at, offset, exposure)

    @float64()
    def predict_interval(
        self,
        new: Any = None,
        of: str = "mean",
        level: float = 0.95,
        *,
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
        unseen: str = "error",
    ) -> pd.DataFrame:
        """Each row's prediction with an interval.

        Args:
            of: "mean", "rate" or "linear" for a confidence interval; or "outcome" for a new
                observation, which trusts the distribution of the loss's family.
            weights: of the new outcomes; by default their column, if the fit had one.
            unseen: as in `predict`.
        """
        check_choice("of", of, ("mean", "rate", "linear", "outcome"))
        kind = "rate" if of == "rate" else "mean"
        rows = predictions.rows_for(on_unseen(self._model, unseen), new, kind, offset, exposure)
        return predictions.interval(self._model, new, rows, of, level, weights)

    def design(self, new: Any = None) -> pd.DataFrame:
        """The design matrix of new rows, or of the fit's, with a column for each term."""
        new = self._model.training_rows("The columns") if new is None else new
        return predictions.design(self._model, new)

    @float64()
    def test(self, *equations: str) -> Test:
        """A joint Wald test of equations such as "a == b" and "c == 0", with the fit's errors."""
        model, targets = self._model, hypotheses.stated(self._model, equations)
        return hypotheses.checked(model, wald_test(model.inference.covariance, targets))

    @float64()
    def anova(self, test: str = "wald") -> pd.DataFrame:
        """Type II tests of each term of the formula: "wald", or "lr" for the likelihood ratio.

        If a term cannot be tested, a further column `note` says why.
        """
        return hypotheses.anova(self._model, test)

    @float64()
    def margins(
        self, new: Any = None, *, variables: Sequence[str] | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Average marginal effects on the mean, over the rows of the fit or over `new`.

        For a number it is the slope, through every term that has the column. For a factor it is
        the change from the baseline to each level.
        """
        model, tail = self._model, limits.tail_of(level, "both")
        no_moves = np.zeros((0, model.inference.basis.shape[1]))
        labels, linear, _ = effects = margins.effects(model, new, variables, no_moves)
        if model.inference.shrinks:
            warn(limits.SHRUNKEN)
        se = model.analytic.standard_errors(linear)
        found = margins.within_signs(model, effects, model.limits_of(linear, tail, se))
        return limits.effect_table(labels, linear.estimate, se, found)

    @float64()
    def influence(self) -> pd.DataFrame:
        """Each row's `leverage` and `cooks_distance`. With `frequency`, those of one occurrence."""
        training = self._model.training("Influence")
        solved, rows = training.solved, training.spec.sample.rows
        columns = {"leverage": total_leverage(solved), "cooks_distance": cooks_distance(solved)}
        return pd.DataFrame(columns, rows.index[rows.used])

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """This and the next three are what the maketables package asks of a model."""
        names = ["b", "se", "t", "p", "ci95l", "ci95u"]
        return self.table().set_axis(names, axis=1)[self._model.estimable]

    @property
    def __maketables_depvar__(self) -> str:
        return self._model.predictor.response.name

    @property
    def __maketables_fixef_string__(self) -> str | None:
        return "+".join(self._model.predictor.encoder.absorbed_levels) or None

    def __maketables_stat__(self, key: str) -> Any:
        if key == "se_type":
            return self._model.inference.covariance.method
        names = {"N": "n_obs", "r2": "r_squared", "ll": "loglik", "aic": "aic"}
        value = getattr(self, names[key]) if key in names else np.nan
        return None if np.isnan(value) else value

    def validate(
        self,
        test: Any,
        by: Any = None,
        *,
        weights: Any = None,
        frequency: Any = None,
        cluster: Any = None,
        level: float = 0.95,
        n_replicates: int = 1000,
        seed: int = 0,
        unseen: str = "error",
    ) -> Validation:
        """Discrimination, calibration and stability on held-out rows, with intervals.

        Args:
            test: a frame or a pair `(X, y)`. Rows without an outcome count only for stability.
            by: a column or an array of periods or segments, each of which gets its own figures.
            weights, frequency, cluster: a column, an array or False, in place of the fit's.
            unseen: with "missing", rows with an unseen level or an undefined term count only for
                stability.
        """
        roles = Roles(weights, frequency, cluster)
        scores = score(on_unseen(self._model, unseen), test, roles, needs_outcome=False)
        return validate(self._model, scores, test, by, level, n_replicates, seed)

    def rating_table(self, data: Any = None, level: float = 0.95) -> pd.DataFrame:
        """A base, and a row for each factor and level with its exposure, effect and interval.

        The effect is a `relativity` for a log link, and an `odds_ratio` for the logit. The exposure
        is that of `data`, or else of the rows fitted.
        """
        return rating_table(self._model, data, level)

    def scorecard(
        self,
        points: float = 600,
        odds: float = 50,
        pdo: float = 20,
        *,
        data: Any = None,
        level: float = 0.95,
    ) -> Scorecard:
        """A logistic model as points for each band, which score rows and give their reasons.

        A score of `points` means `odds` to 1 against the event, and `pdo` more points double them.
        """
        return scorecard(self._model, points, odds, pdo, data, level)

    def summary(self, level: float = 0.95) -> Summary:
        """The fit in words and tables, with how its standard errors were made."""
        return fit_summary(self._model, level)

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
    ) -> Bootstrap:
        """Refit on resampled data. Replicate `i` depends on the seed and on `i` alone.

        Args:
            scheme: "pairs", "stratified", "cluster", "bayesian", "poisson", "moving_block",
                "stationary_block", "parametric" or, for the squared loss, "residual", "wild" or
                "wild_cluster". "auto" is clusters or blocks if the fit's errors are, or else pairs.
            device: "cpu", "gpu" or JAX devices; by default those of the fit.
            cluster: a column or an array, in place of the fit's clusters.
            strata: a column or an array; for "stratified" it defaults to a two-class response.
            block_length: by default the cube root of the number of rows.
            wild_weights: "rademacher", "mammen" or "webb".
        """
        choices = Choices(scheme, cluster, strata, block_length, wild_weights)
        return resample(self, self._model, n_replicates, seed, device, choices)

    def to_sql(
        self, kind: str = "mean", *, predictor: str | None = None, table: str | None = None
    ) -> str:
        """One SQL expression over the raw columns, which is NULL where there is no prediction.

        Args:
            kind: "mean", "linear" or "rate", as in `predict`.
            predictor: for "linear", which of several; by default the main one.
            table: a name or an alias, to put before each column's.
        """
        from jaxreg.model import sql  # It needs formulaic, which is slow to import.

        return sql.expression(self._model.predictor, kind, predictor, table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, without its training rows, for `jaxreg.load`."""
        from jaxreg.model import saving  # pydantic is slow to import, and a fit needs none of it.

        saving.save(self._model, path)


def model_of(fit: Fit) -> FittedModel:
    """For the layers above, which need more than a user does."""
    return fit._model


def load(path: str | os.PathLike[str], loss: RowFunction | None = None) -> Fit:
    """Read a saved model. If it was fitted with your own loss that has a mean, pass that `loss`."""
    from jaxreg.model import saving

    return Fit(saving.load(path, loss))
