"""Sparse input, very many levels, the limits, and what is never copied."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from jaxreg.data import limits
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, read_sample
from tests.support import table


def sample_of(X, y, **options):
    coding = Coding("squared", (-np.inf, np.inf), False)
    return read_sample(X, y, coding, True, RowOptions(**options))


def thinned():
    X = table()[["a", "b", "c"]].to_numpy()
    return X * (np.random.default_rng(0).random(X.shape) < 0.3)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_a_sparse_matrix_stays_sparse_and_gives_the_dense_answer(form, kind):
    X, y, convert = thinned(), table().real, getattr(scipy.sparse, f"{form}_{kind}")
    X[[0, 7, 249], 1] = np.nan
    with pytest.warns(jaxreg.JaxregWarning, match="3 of 250 rows"):
        sample, fit, dense = sample_of(convert(X), y), jaxreg.fit(convert(X), y), jaxreg.fit(X, y)
    assert isinstance(sample.X.numeric, scipy.sparse.csr_array)
    assert isinstance(sample.encoder.encode(convert(X)).X.numeric, scipy.sparse.csr_array)
    assert_allclose(fit.coef, dense.coef)
    assert_allclose(fit.predict(convert(X)), dense.predict(X))
    X[5, 2] = np.inf
    with pytest.raises(jaxreg.DataError, match="'x2' must be finite: row 5"):
        fit.predict(convert(X))


def test_repeated_sparse_entries_add_up_in_a_copy():
    X = scipy.sparse.csr_array(([100.0, 100, 3], [1, 1, 0], [0, 2, 3]), (2, 2))
    for given in (X, X.tocoo(), scipy.sparse.coo_array(([100, 100, 3], ([0, 0, 1], [1, 1, 0])))):
        assert_array_equal(sample_of(given, [1, 2]).X.numeric.data, [200, 3])
    assert X.nnz == 3


def test_numbers_that_are_ready_are_not_copied():
    X, y = thinned(), table().real
    sparse = scipy.sparse.csr_matrix(X)
    assert np.shares_memory(sample_of(X, y).X.numeric, X)
    assert np.shares_memory(sample_of(sparse, y).X.numeric.data, sparse.data)


@pytest.mark.skipif(pd.__version__ < "3", reason="pandas 2 has no copy on write")
def test_a_pandas_table_is_kept_without_a_copy():
    frame = table()
    assert np.shares_memory(sample_of("real ~ a", frame).rows.frame.c.values, frame.c.values)
    numbers = pd.DataFrame(thinned())
    assert np.shares_memory(sample_of(numbers, frame.real).X.numeric, numbers.to_numpy())


@pytest.mark.parametrize("kind", [pl.from_pandas, pa.Table.from_pandas])
def test_a_foreign_table_is_kept_as_it_is_and_still_gives_strata(kind):
    frame = table()
    rows = sample_of("real ~ a + band", kind(frame), weights="w").rows
    assert isinstance(rows.frame, pl.DataFrame | pa.Table)
    assert_array_equal(rows.codes("year", "strata")[0], frame.year)
    for formula, options in (("real ~ log(amuont)", {}), ("real ~ a", {"weights": "amuont"})):
        with pytest.raises(jaxreg.DataError, match="Did you mean 'amount'"):
            sample_of(formula, kind(frame), **options)


def many_levels(n_levels):
    rows = np.arange(2 * n_levels)
    return pd.DataFrame({"y": rows % 7.0, "x": rows % 5.0, "g": rows // 2, "h": rows % 6000})


@pytest.mark.parametrize("term", ["C(g)", "C(g, contr.sum)", "x:C(g)"])
def test_the_largest_factor_may_have_far_more_levels_than_the_rest_has_columns(term):
    X = sample_of(f"y ~ x + {term}", many_levels(100_000)).X
    assert X.width == 100_000 and X.numeric.shape[1] == 1
    assert X.coded[0].coding.nnz < 200_000


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(g) + C(h)", r"6,000 columns besides its largest factor, 'C\(g\)'"),
        ("C(g):C(h)", "60,000,000 levels, past the limit of 1,000,000"),
        ("C(g, contr.helmert)", "10,000 columns, past"),
        ("C(g):poly(x, 2)", "20,000 columns, past"),
    ],
)
def test_the_rest_of_a_formula_keeps_its_limit(terms, message):
    with pytest.raises(jaxreg.DataError, match=message):
        sample_of(f"y ~ {terms}", many_levels(10_000))


def test_only_numeric_cells_count(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 500)
    assert sample_of("real ~ a + b + C(firm) + C(year)", table()).X.width == 35
    with pytest.raises(jaxreg.DataError, match="3 numeric columns on 250 rows"):
        sample_of("real ~ a + b + c:band", table())
