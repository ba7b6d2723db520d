"""Held-out rows that lack an outcome or a score, or that stand for several trials."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import fit_several, outcomes, quietly, table

TRAIN, TEST = table(), table(1)
FEW = {"n_replicates": 16}


def events(train=TRAIN, **options):
    return jaxreg.fit("event ~ a + band", train, loss="logistic", **options)


@pytest.mark.parametrize("count", [0, 2])
def test_an_exposure_of_zero_is_refused_unless_the_row_has_no_weight(count):
    fit, test = jaxreg.fit("count ~ band", TRAIN, loss="poisson", exposure="w"), TEST.copy()
    test.loc[7, ["w", "count"]] = 0, count
    for measure in (fit.validate, lambda rows: jaxreg.compare([fit], rows)):
        with pytest.raises(jaxreg.DataError, match=r"'w' is an exposure.*row 7 has 0"):
            measure(test)
    found = fit.validate(test, weights=1.0 * (test.w > 0), **FEW)
    assert_allclose(found.metrics, fit.validate(test.drop(7), **FEW).metrics)


@pytest.mark.parametrize(("value", "why"), [("new", "no band of 'new'"), (None, "band is missing")])
def test_rows_that_cannot_be_scored_count_for_the_stability_of_the_columns(value, why):
    fit, late = events(), TEST.index < 75
    test = TEST.assign(band=TEST.band.mask(late, value), late=late)
    held = f"hold {TEST.event[late].sum()} of the {TEST.event.sum()} events"
    with pytest.warns(jaxreg.JaxregWarning, match=f"75 of 250 .*{why}.*{held}"):
        found = fit.validate(test, by="late", unseen="missing", **FEW).stability
    p = np.r_[TRAIN.band.value_counts().sort_index(), 0.5] / 250
    q = np.r_[TEST.band[~late].value_counts().sort_index(), 75] / 250
    assert found.psi["(all)", "band"] == pytest.approx((q - p) @ np.log(q / p))
    assert found.psi["(all)", "(score)"] == fit.validate(TEST[~late], **FEW).stability.psi.iloc[0]
    assert found.psi[True].isna().to_dict() == {"(score)": True, "a": False, "band": False}


@quietly
@pytest.mark.parametrize("options", [{}, {"weights": "w", "frequency": "times"}])
def test_the_gaps_that_the_training_rows_had_too_are_no_shift(options):
    train = TRAIN.assign(a=TRAIN.a.mask(TRAIN.index < 50))
    assert_allclose(events(train, **options).validate(train, **FEW).stability.psi, 0, atol=1e-12)


@quietly
def test_rows_of_which_none_can_be_scored_have_only_stability():
    found = events().validate(TEST.assign(a=np.nan), **FEW)
    assert found.metrics.empty
    assert found.stability.psi.a > 5


@quietly
def test_grouped_outcomes_count_as_their_trials():
    def grouped(rows):
        cells = rows.groupby(["band", "times"], as_index=False)
        return cells.agg(event=("event", "mean"), n=("event", "size"))

    formula, test = "event ~ band + C(times)", TEST[(TEST.band != "top") | (TEST.index < 60)]
    fit = jaxreg.fit(formula, grouped(TRAIN), loss="logistic", weights="n")
    expected = jaxreg.fit(formula, TRAIN, loss="logistic").validate(test, **FEW)
    found = fit.validate(grouped(test), **FEW)
    assert_allclose(found.stability, expected.stability, rtol=1e-6)
    assert found._facts == expected._facts
    waiting = grouped(test).drop(columns="event")
    assert "give them as frequency=" in fit.validate(waiting).summary()
    assert_allclose(fit.validate(waiting, frequency="n", weights=False).stability, found.stability)
    with pytest.raises(jaxreg.OptionError, match="their numbers as frequency="):
        fit.bootstrap(4).optimism()


@pytest.mark.parametrize("by", [None, "times"])
@pytest.mark.parametrize("kind", ["labels", "counts", "transformed", "classes"])
def test_rows_with_no_outcome_yet_have_only_stability(kind, by):
    if kind == "classes":
        name, test = "grade", outcomes(1).assign(times=TEST.times)
        fit = fit_several("ordinal", outcomes(), "a + band")
    elif kind == "labels":
        train, test = (x.assign(event=x.event.map({0: "no", 1: "yes"})) for x in (TRAIN, TEST))
        name, fit = "event", events(train)
    elif kind == "counts":
        name, test = "count", TEST
        fit = jaxreg.fit("count ~ band", TRAIN, loss="poisson", exposure="w")
    else:
        name, test, fit = "amount", TEST, jaxreg.fit("log(amount) ~ a + band", TRAIN)
    expected = fit.validate(test, by, **FEW)
    for rows in (test.drop(columns=name), test.assign(**{name: np.nan})):
        with pytest.warns(jaxreg.JaxregWarning, match=f"250 held-out rows have no outcome.*{name}"):
            found = fit.validate(rows, by)
        pd.testing.assert_frame_equal(found.stability, expected.stability)
        for part in ("metrics", "bands", "factors"):
            assert getattr(found, part).empty
            assert list(getattr(found, part)) == list(getattr(expected, part))
        assert "Stability against" in found.summary()
        assert "Discrimination" not in found._repr_html_()


def test_the_gini_interval_is_that_of_the_auc_when_the_ranking_is_perfect():
    fit = events()
    test = TEST.assign(event=1 * (fit.predict(TEST).rank() > 245))
    found = fit.validate(test, **FEW).metrics
    assert found.lower.auc < found.value.auc == 1
    assert_allclose(found.loc["gini"], 2 * found.loc["auc"] - 1)


def test_rows_and_events_are_both_counted_with_their_frequency():
    facts = dict(events(frequency="times").validate(TEST, **FEW)._facts)
    assert (facts["Rows"], facts["Events"]) == (f"{TEST.times.sum()}", f"{TEST.times @ TEST.event}")


def test_a_level_that_is_named_like_a_label_of_the_tables_is_quoted():
    names = {"band": {"low": "(all)", "mid": "(other)", "top": "(missing)"}}
    fit, test = events(TRAIN.replace(names)), TEST.replace(names)
    found = fit.validate(test, by="band", **FEW)
    assert set(found.metrics.index.unique(0)) == {"(all)", "'(all)'", "(other)", "'(missing)'"}
    assert_allclose(found.metrics.loc["(all)"], fit.validate(test, **FEW).metrics)
    levels = found.factors.xs("(all)").xs("band").index
    assert set(levels) == {"(all)", "'(other)'", "'(missing)'"}


def test_a_row_of_no_weight_may_be_undefined_but_no_other():
    frame = table().assign(amount=lambda rows: rows.amount * rows["count"])
    fit = jaxreg.fit("I(amount / count) ~ a + log(count)", frame, loss="gamma", weights="count")
    claims = frame[frame["count"] > 0]
    assert_allclose(fit.validate(frame).metrics, fit.validate(claims).metrics)
    assert_allclose(jaxreg.compare([fit], frame).value, jaxreg.compare([fit], claims).value)
    frame.loc[claims.index[0], "amount"] = np.inf
    with pytest.raises(jaxreg.DataError, match="must be finite"):
        fit.validate(frame)
