"""Habits from other programs, and slips of the pen, get an error that names the cause."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import table

FRAME = table().assign(copy=lambda x: x.event, text=lambda x: x.c.round().astype(str))


def swapped(y, eta):
    return jnp.exp(eta) - y * eta


def undeclared(eta, y, log_sd):
    return log_sd + (y - eta) ** 2 * jnp.exp(-2 * log_sd) / 2


@jaxreg.loss(likelihood=True)
def unsigned(eta, y):
    return y * eta - jnp.exp(eta)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("count ~ a", {"loss": "poisson", "offset": "log(w)"}, "Give exposure='w'"),
        ("count ~ a", {"loss": "poisson", "offset": "log_w"}, "Give exposure='w'"),
        ("count ~ a", {"exposure": "w"}, "only under a log link"),
        ("real ~ a", {"weights": "1/amount"}, "compute the column first"),
        ("real ~ a", {"cluster": "firm+year"}, r"cluster=\['firm', 'year'\]"),
        ("event ~ a + band + copy", {"loss": "logistic"}, "perfectly by 'copy' alone"),
        ("event ~ text", {"loss": "logistic"}, "'text' holds numbers as text"),
        ("count ~ a", {"loss": swapped}, "Swap its arguments"),
        ("real ~ a", {"loss": undeclared, "predictors": {"log_sd": "~ a"}}, "put @jaxreg.loss"),
        ("count ~ a", {"loss": unsigned}, "needs a minus sign"),
        ("real ~ a", {"loss": lambda eta, y: -((y - eta) ** 2)}, "needs a minus sign"),
        ("event ~ a", {"loss": lambda eta, y: y * eta - jnp.logaddexp(0, eta)}, "minus sign"),
        ("real ~ a + (1|firm)", {}, r"write shrunk\(firm\)"),
        ("real ~ a | firm[year]", {}, r"Write C\(firm\):year"),
        ("real ~ s(a, b)", {}, r"s\(x\) \+ s\(z\)"),
        ("real ~ s(a, by=band)", {}, r"g \+ s\(x\):g"),
        ("real ~ a * b", {"constraints": "b:a >= 0"}, "no term 'b:a'. Did you mean 'a:b'"),
    ],
)
def test_a_fit_names_the_slip(formula, options, message):
    with pytest.raises(jaxreg.JaxregError, match=message):
        jaxreg.fit(formula, FRAME, **options)


def test_a_logged_response_takes_an_exposure():
    fit = jaxreg.fit("log(amount) ~ a", FRAME, exposure="w")
    assert_allclose(fit.coef, jaxreg.fit("log(amount / w) ~ a", FRAME).coef)


def test_single_values_are_one_row_and_an_unseen_one_is_named_by_its_column():
    fit = jaxreg.fit("real ~ a + C(band) as g", FRAME)
    assert_allclose(fit.predict(FRAME.loc[0, ["a", "band"]].to_dict()), fit.predict(FRAME[:1]))
    with pytest.raises(jaxreg.DataError, match="Column 'band' has a level"):
        fit.predict({"a": 1, "band": "other"})


def test_a_significance_level_is_not_taken_for_a_coverage():
    fit = jaxreg.fit("real ~ a", FRAME)
    assert (fit.conf_int(0.5).upper < fit.conf_int().upper).all()
    with pytest.raises(jaxreg.OptionError, match=r"give 0\.95 in place of 0\.05"):
        fit.conf_int(0.05)


def test_classical_errors_that_were_asked_for_point_to_the_default():
    frame = FRAME.assign(y=FRAME.real * np.abs(FRAME.b) ** 3)
    assert "Leave out cov_type" in " ".join(
        jaxreg.fit("y ~ b", frame, cov_type="classical").summary().split()
    )
