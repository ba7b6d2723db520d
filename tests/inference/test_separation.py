import numpy as np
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
    with pytest.raises(jaxreg.SeparationError, match=r"of band\[T.top\] grow.*firth"):
        jaxreg.fit(f"{y} ~ a + band", with_empty_level(), loss=loss, solver=solver)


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
