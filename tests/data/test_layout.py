"""Names, order and numbers of a design are those of formulaic's own materialiser."""

import random

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, read_sample

NUMBERS = [
    *("x", "z", "n", "flag", "`a b`", "log(z)", "np.exp(x)", "I(x * z - 1)", "{x / z}", "I(x > 0)"),
    *("scale(x)", "center(z)", "poly(x, 2)", "poly(z, 2, raw=True)", "bs(x, df=4)", "cc(z, df=3)"),
    *("bs(z, df=4, include_intercept=True)", "cr(x, df=3, constraints='center')", "Q('a b')"),
    *("scale(poly(z, 2))", "center(bs(z, df=3))", "sqrt(`a b`)", "where(g == 'b', x, 0)"),
]
FACTORS = [
    *("g", "h", "ranked", "one", "C(n)", "C(flag)", "C(x > 0)", "C(g, Treatment('c'))"),
    *("C(h, contr.sum)", "C(g, contr.helmert)", "C(n, contr.poly)", "C(ranked, contr.diff)"),
    *("C(g, contr.SAS)", "C(h, Sum)", "C(g, levels=['c', 'a', 'b'])", "C(1 * (z > 2))"),
    *("C(g, [[1, 0], [0, 2], [-1, 3]])", "C(h, spans_intercept=False)", "C(one, contr.sum)"),
]


def mixed(n=120):
    draw = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": draw.normal(size=n),
            "x": draw.normal(size=n),
            "z": draw.uniform(1, 3, n),
            "a b": draw.uniform(1, 3, n),
            "n": draw.integers(3, 7, n),
            "flag": draw.random(n) < 0.5,
            "g": draw.choice(list("bca"), n),
            "h": pd.Series(draw.choice(list("uv"), n), dtype=object),
            "ranked": pd.Categorical(draw.choice(list("lmh"), n), list("lmh"), ordered=True),
            "one": "only",
        }
    )


def sample_of(formula, frame):
    return read_sample(formula, frame, Coding("squared", (-np.inf, np.inf), False), 1, RowOptions())


def random_formula(draw):
    """Few variables, so that terms overlap, and no two that are the same on one side of a sign."""
    pool = draw.sample(FACTORS, 3) + draw.sample(NUMBERS, 2)
    shapes = ["{}", "{}:{}", "{}*{}", "{}:{}:{}", "{}/{}", "({} + {} + {})**2", "{} %in% {}"]
    shapes += ["({} + {}):{}", "{}*{}*{}", "{}:{}:{}:{}", "({} + {} + {} + {})^3"]
    terms = [draw.choice(shapes).format(*draw.sample(pool, 4)) for _ in range(draw.randint(1, 3))]
    ending = draw.choice(["", "", " - 1", " + 0", f" - {draw.choice(pool)}"])
    return "y ~ " + " + ".join(terms) + ending


def assert_as_formulaic(formula, frame):
    context = {"sqrt": np.sqrt, "where": np.where}
    expected = formulaic.model_matrix(formula, frame, context=context).rhs
    if not expected.shape[1]:
        return
    sample = sample_of(formula, frame)
    assert sample.terms == list(expected.columns), formula
    numbers = np.asarray(expected, float)[:, sample.encoder.intercept :]
    assert_allclose(sample.X.dense(), numbers, 1e-12, 1e-12, err_msg=formula)
    again = sample.encoder.encode(frame[::-9]).X
    assert_allclose(again.dense(), numbers[::-9], 1e-12, 1e-12, err_msg=formula)


@pytest.mark.parametrize("seed", range(4))
def test_random_formulas_give_formulaic_s_design(seed):
    draw, frame = random.Random(seed), mixed()
    for _ in range(25):
        assert_as_formulaic(random_formula(draw), frame)


@pytest.mark.parametrize(
    "terms",
    [
        *("2:x", "0.5:g", "2:x:g - 1", "(1 + g):x", ".", ". - x + x:g", "(x + z + g)**7", "1"),
        *("hashed(g, levels=4)", "standardize(x)", "C(g, {'ends': [1, 0, -1]})", "[x + g]:z"),
    ],
)
def test_rarer_forms_give_formulaic_s_design(terms):
    assert_as_formulaic(f"y ~ {terms}", mixed())


def test_factors_stay_codes():
    X = sample_of("y ~ x + g + g:h + ranked:bs(z, df=4)", mixed()).X
    assert X.numeric.shape == (120, 1)
    assert [part.term for part in X.coded] == ["g", "g:h"] + ["ranked:bs(z, df=4)"] * 4
    assert len({id(part.codes) for part in X.coded[2:]}) == 1
    assert all(part.codes.itemsize == 1 for part in X.coded)
    assert X.coded[0].coding.nnz == 2


def test_a_large_cross_has_codes_for_the_combinations_that_occur():
    frame = mixed(400).assign(p=np.arange(400) % 40, q=np.arange(400) % 50)
    assert_as_formulaic("y ~ C(p):C(q)", frame)
    (part,) = sample_of("y ~ C(p):C(q)", frame).X.coded
    assert len(part.levels) == part.coding.shape[0] == 200
    assert [part.levels[code] for code in part.codes[[45, 399]]] == ["5:45", "39:49"]


def test_a_high_power_of_few_columns_is_fitted():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(250, 8))).add_prefix("x")
    assert len(jaxreg.fit("x7 ~ (.)**6", frame).terms) == 127


def test_a_level_that_starts_with_underscores_has_its_own_term():
    frame = mixed().replace({"g": {"a": "A", "b": "__other__"}})
    assert_allclose(
        jaxreg.fit("y ~ g", frame).predict(frame), frame.groupby("g").y.transform("mean")
    )
