"""What the summaries of a fit and of a bootstrap say."""

import numpy as np
import pandas as pd

from jaxreg.errors import listing
from jaxreg.model import limits
from jaxreg.model.bootstrap import Bootstrap
from jaxreg.model.fit import Fit
from jaxreg.model.summary import Summary

Tables = list[tuple[str, pd.DataFrame]]
BOUNDARY_METHOD = "likelihood ratio limits, widened by the constraints' bias; valid on the boundary"


def fit_summary(fit: Fit, level: float) -> Summary:
    evidence = fit.evidence
    facts = [*evidence.facts, ("Fit", _figures(fit)), ("Std. errors", evidence.covariance.method)]
    if not evidence.shrinks:
        df = evidence.covariance.df
        wald = "normal" if np.isinf(df) else f"t with {df:,.0f} degrees of freedom"
        facts.append(
            ("Intervals", f"{100 * level:g}%, {wald if fit.is_ordinary else BOUNDARY_METHOD}")
        )
    table = fit.table(level)
    tables: Tables = [("", limits.shown(table))]
    if fit.predictor.loss.link == "logit":
        tables.append(("Odds ratios", _ratios(table, "odds_ratio")))
    elif fit.predictor.loss.link == "log":
        tables.append(("Relativities", limits.shown(fit.relativities(level))))
    notes = [f"Binding: {'; '.join(fit.active)}."] if fit.active else []
    return _with_constraints("Regression", fit, facts, tables, notes, level)


def bootstrap_summary(boot: Bootstrap, level: float, method: str) -> Summary:
    fit = boot.fit
    replicates = f"{boot.n_replicates:,}, {boot.description}, seed {boot.seed}, on {boot.device}"
    facts = [*fit.evidence.facts, ("Fit", _figures(fit)), ("Replicates", replicates)]
    facts.append(("Std. errors", "the standard deviation of the replicates"))
    if method != "auto" or not fit.evidence.shrinks:
        automatic = (
            "percentile, widened for the sample size" if fit.is_ordinary else BOUNDARY_METHOD
        )
        facts.append(
            ("Intervals", f"{100 * level:g}%, {automatic if method == 'auto' else method}")
        )
    table = boot.table(level, method)
    tables: Tables = [("", limits.shown(table))]
    if (link := fit.predictor.loss.link) in ("logit", "log"):
        caption, name = (
            ("Odds ratios", "odds_ratio") if link == "logit" else ("Relativities", "relativity")
        )
        tables.append((caption, _ratios(table, name)))
    if len(binding := boot.binding):
        marked = binding.to_frame().assign(binding=binding.index.isin(fit.active))
        tables.append(
            ("How often each constraint binds in a replicate, and if it does in the fit", marked)
        )
    notes = [boot.failure_note] if boot.failures else []
    if thin := boot.thin_terms:
        notes.append(
            f"These terms rest on a handful of rows, events or clusters, where no resampling is "
            f"valid, so their errors and intervals are model-based: {listing(thin, 30)}."
        )
    if table["noise"].notna().any():
        notes.append(
            "noise is the simulation error of a limit. Four times the replicates halve it."
        )
    return _with_constraints("Bootstrap", fit, facts, tables, notes, level)


def _figures(fit: Fit) -> str:
    named = {"R squared": fit.r_squared, "log-likelihood": fit.loglik, "AIC": fit.aic}
    if np.isnan(fit.r_squared):
        named |= {"deviance": fit.deviance, "null deviance": fit.null_deviance}
        named["dispersion"] = fit.dispersion if fit.predictor.loss.free_dispersion else np.nan
    else:
        named["residual SD"] = np.sqrt(fit.dispersion)
    named["objective"] = fit.objective
    return ", ".join(f"{name} {value:.6g}" for name, value in named.items() if not np.isnan(value))


def _ratios(table: pd.DataFrame, name: str) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        ratios = np.exp(table[["estimate", "lower", "upper"]])
    return limits.shown(ratios.rename(columns={"estimate": name}))


def _with_constraints(
    title: str,
    fit: Fit,
    facts: list[tuple[str, str]],
    tables: Tables,
    notes: list[str],
    level: float,
) -> Summary:
    if fit.evidence.shrinks:
        notes.append(f"{limits.SHRUNKEN} A standard error is that of the shrunken estimate.")
    elif not fit.is_ordinary:
        notes.append("No p-values are shown, since they assume that every constraint is slack.")
    if (tested := fit.evidence.tested) is not None:
        tests = fit.constraint_tests(level)
        tables.append(("Do the data reject the constraints?", tests))
        for chain, terms, rejected in zip(tested.chains, tested.terms, tests["rejected"]):
            if rejected:
                both = pd.DataFrame({"constrained": fit.coef, "free": fit.free_coef})
                tables.append((f"Rejected: {chain}", both.iloc[terms]))
    return Summary.of(title, facts, tables, notes + fit.evidence.notes)
