from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

import jaxreg

STORED = Path(__file__).parent / "stored"


def test_a_version_1_formula_predicts_by_the_rules_that_it_was_fitted_with(tmp_path):
    """It has a shared state, a logical sum, unsorted knots, a hidden level and dates as text."""
    model = jaxreg.load(STORED / "version_1_rules.json")
    rows = pd.read_csv(STORED / "version_1_rules.csv", parse_dates=["day"])
    model.save(tmp_path / "model.json")
    for each in (model, jaxreg.load(tmp_path / "model.json")):
        assert_allclose(each.predict(rows), rows.expected, 1e-12)
