import contextlib
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.constraints import resolve
from tests.support import ABC, table

TERMS = ["Intercept", "a", "b", "C(g)[T.x y]", "부채 비율"]


@pytest.mark.parametrize(
    ("text", "G", "h"),
    [
        ("a >= b >= 0", [[0, -1, 1, 0, 0], [0, 0, -1, 0, 0]], [0, 0]),
        ("2 * (a - 1) ≤ b / 4 + 1e-1", [[0, 2, -0.25, 0, 0]], [2.1]),
        ("`부채 비율` <= -.5", [[0, 0, 0, 0, 1]], [-0.5]),
        ("C(g)[T.x y] + a = 1", [[0, 1, 0, 1, 0]], [1]),
    ],
)
def test_text_becomes_a_matrix(text, G, h):
    system = resolve(text, TERMS)
    assert_allclose(system.over_all_terms(), G)
    assert_allclose(system.h, h)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("intercept >= 0", "Did you mean 'Intercept'"),
        ("a * b >= 0", "must be linear"),
        ("a > 0", "write >="),
        ("a / 0 >= 1", "finite"),
        ("__import__('os').getcwd() >= 0", "has no term"),
        ("1 >= 2", "can never hold"),
        (["a >= 1", "Intercept >= 0", "b >= a", "b <= 0"], "other: 'a >= 1', 'b >= a', 'b <= 0'"),
        (jaxreg.decaying("x{1..99999}"), "over 5,000"),
        (jaxreg.inequalities([[1, 2]], [0]), "2 columns for 5 terms"),
    ],
)
def test_a_bad_constraint_is_explained(constraints, message):
    with pytest.raises(jaxreg.ConstraintError, match=message):
        resolve(constraints, TERMS)


def test_random_text_parses_or_raises_a_jaxreg_error():
    pieces = [*TERMS, *"+-*/()`=<>.,{}[]\\ \n0é1e", ">=", "<=", "==", " >= ", " a ", "1e999", "²"]
    chooser, parsed = random.Random(0), 0
    for _ in range(20_000):
        text = "".join(chooser.choices(pieces, k=chooser.randint(0, 7)))
        with contextlib.suppress(jaxreg.ConstraintError):
            system = resolve(text, TERMS)
            parsed += 1
            assert system is None or np.isfinite(system.G).all()
    assert parsed > 5


def test_a_pattern_makes_one_chain_for_each_variable():
    terms = [f"{name}_lag{k}" for k in range(2) for name in ("debt", "cash")]
    system = resolve(jaxreg.decaying("{debt,cash}_lag{0..1}", sign=-1), terms)
    texts = [chain.text for chain in system.chains]
    assert texts == ["debt_lag0 <= debt_lag1 <= 0", "cash_lag0 <= cash_lag1 <= 0"]


def test_monotone_levels_equal_isotonic_regression():
    from sklearn.isotonic import IsotonicRegression

    frame = table()
    fit = jaxreg.fit("real ~ C(year)", frame, constraints=jaxreg.monotone("year"))
    assert_allclose(fit.predict(), IsotonicRegression().fit_transform(frame.year, frame.real))
    assert (
        "monotone('year', 'increasing') means: year[0] <= year[1] <= ... <= year[8]"
        in fit.summary()
    )


def test_text_levels_need_an_order():
    frame, order = table(), ["top", "low", "mid"]
    with pytest.raises(jaxreg.ConstraintError, match="plain text"):
        jaxreg.fit("real ~ band", frame, constraints=jaxreg.monotone("band"))
    listed = jaxreg.fit("real ~ band", frame, constraints=jaxreg.monotone("band", levels=order))
    frame["band"] = pd.Categorical(frame.band, order, ordered=True)
    ordered = jaxreg.fit("real ~ band", frame, constraints=jaxreg.monotone("band"))
    assert_allclose(listed.predict(), ordered.predict())
    assert listed.predict().groupby(frame.band).first().is_monotonic_increasing


def test_redundant_rows_and_raw_matrices_give_the_same_fit():
    plain = jaxreg.fit("real" + ABC, table(), constraints=["b >= a >= 0", "c >= 0"])
    raw = jaxreg.inequalities([[1, -1, 0], [-1, 0, 0], [0, 0, -1]], 0, terms=["a", "b", "c"])
    for constraints in (raw, [raw, "b >= a >= 0", "2 * c >= 0", "b + c >= 0", "b >= 0"]):
        fit = jaxreg.fit("real ~ c + b + a", table(), constraints=constraints)
        assert_allclose(fit.coef[plain.terms], plain.coef, 1e-9)
