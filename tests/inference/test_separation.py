import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import jaxreg
from tests.support import ABC, assert_within, table


def with_empty_level():
    frame = table()
    frame.loc[frame.band == "top", ["event", "count"]] = 0
    return frame


@pytest.mark.parametrize("solver", ["newton", "sgd"])
@pytest.mark.parametrize(
    ("loss", "y"), [("logistic", "event"), ("probit", "event"), ("poisson", "count")]
)
def test_a_level_without_events_is_named(solver, loss, y):
    remedy = "penalty: jaxreg.ridge" if loss == "probit" else "firth"
    message = f"band = 'top' has no events in its {(table().band == 'top').sum()} rows.*{remedy}"
    with pytest.raises(jaxreg.SeparationError, match=message):
        jaxreg.fit(f"{y} ~ a + band", with_empty_level(), loss=loss, solver=solver)


@pytest.mark.parametrize("coding", ["", ", contr.sum"])
def test_a_separated_baseline_is_named_and_the_other_levels_are_not(coding):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"zone": np.arange(20_000) % 200, "x": random.standard_normal(20_000)})
    frame["event"] = (random.random(20_000) < 0.3) & (frame.zone != 0) | (frame.zone == 7)
    with pytest.raises(jaxreg.SeparationError) as caught:
        jaxreg.fit(f"event ~ x + C(zone{coding})", frame, loss="logistic")
    named = re.findall(r"= (\d+) has (no|only) events in its 100 rows", str(caught.value))
    assert named == [("0", "no"), ("7", "only")]
    assert "by 2 levels" in str(caught.value)


def test_complete_separation_is_an_error():
    with pytest.raises(jaxreg.SeparationError):
        jaxreg.fit("y" + ABC, table().eval("y = a + b > 3"), loss="logistic")


def test_only_a_constraint_that_blocks_the_way_out_is_a_remedy():
    options = {"data": with_empty_level(), "loss": "logistic"}
    fit = jaxreg.fit("event ~ a + band", constraints="band[T.top] >= -3", **options)
    assert fit.coef["band[T.top]"] == -3
    assert "band[T.top] >= -3" in fit.summary()
    with pytest.raises(jaxreg.SeparationError):
        jaxreg.fit("event ~ a + band", constraints="band[T.top] <= 0", **options)


def test_a_strong_predictor_is_no_false_alarm():
    random = np.random.default_rng(0)
    x = random.standard_normal(3000)
    fit = jaxreg.fit(x, random.random(3000) < expit(60 * x), loss="logistic")
    assert 40 < fit.coef["x0"] < 90


def test_firth_adds_half_an_event_to_each_cell_of_a_saturated_model():
    frame = with_empty_level()
    cells = frame.groupby("band").agg(
        n=("a", "size"), events=("event", "sum"), total=("count", "sum")
    )
    for loss, y, expected in (
        ("logistic", "event", logit((cells.events + 0.5) / (cells.n + 1))),
        ("poisson", "count", np.log((cells.total + 0.5) / cells.n)),
    ):
        fit = jaxreg.fit(f"{y} ~ band - 1", frame, loss=loss, penalty=jaxreg.firth())
        assert_within(fit.coef, expected, fit.se, 1e-6)


def grades(events):
    """Five grades of 50 rows, with so many events each."""
    y = np.concatenate([np.arange(50) < count for count in events]) * 1
    return pd.DataFrame({"grade": np.repeat(list("ABCDE"), 50), "y": y, "x": np.arange(250) % 7})


UP, DOWN = (jaxreg.monotone("grade", way, list("ABCDE")) for way in ("increasing", "decreasing"))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("terms", ["grade", "x + C(grade, Treatment('C'))"])
@pytest.mark.parametrize(
    ("events", "order", "named"),
    [
        ([0, 0, 5, 7, 9], UP, "AB"),
        ([0, 0, 0, 0, 9], UP, "ABCD"),
        ([0, 3, 0, 7, 0], UP, "A"),
        ([3, 0, 0, 7, 0], UP, ""),
        ([9, 0, 5, 0, 0], DOWN, "DE"),
        ([0, 0, 5, 7, 9], DOWN, ""),
    ],
)
def test_under_an_order_the_levels_that_can_fall_together_are_named(
    loss, terms, events, order, named
):
    assert separated_levels(f"y ~ {terms}", grades(events), loss=loss, constraints=order) == named


@pytest.mark.parametrize(
    ("events", "options", "named"),
    [
        ([5, 7, 9, 50, 50], {"constraints": UP}, "DE"),
        ([0, 0, 9, 50, 50], {"constraints": [UP, "Intercept >= -8"]}, "DE"),
        ([0, 0, 5, 7, 9], {"constraints": [UP, "Intercept >= -8"]}, ""),
        ([0, 0, 5, 7, 9], {"constraints": UP, "penalty": jaxreg.ridge(1e-9)}, ""),
        ([0, 0, 5, 7, 9], {"constraints": "grade[T.B] == 0"}, "AB"),
        ([5, 0, 0, 7, 0], {"constraints": ["grade[T.B] == grade[T.C]", "grade[T.E] >= -2"]}, "BC"),
        ([5, 0, 50, 7, 9], {"constraints": "grade[T.B] + grade[T.C] == 0"}, "BC"),
        ([5, 0, 0, 7, 9], {"constraints": "grade[T.B] + grade[T.C] >= -9"}, ""),
    ],
)
def test_only_the_levels_that_no_relation_holds_are_named(events, options, named):
    assert separated_levels("y ~ grade", grades(events), loss="logistic", **options) == named


def separated_levels(formula, frame, **options):
    try:
        jaxreg.fit(formula, frame, **options)
    except jaxreg.SeparationError as error:
        return "".join(re.findall(r"= '(\w)' has", str(error))) or str(error)
    return ""
