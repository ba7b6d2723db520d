import pytest

import jaxreg
from tests.support import table


@pytest.mark.parametrize(
    "keys",
    [
        "holdout: {column: times, from: 3}",
        "bootstrap: {n_replicates: 20, strata: times}",
        "bootstrap: {n_replicates: 20, cluster: times}",
        "path: {folds: times, alphas: 2}",
    ],
)
def test_the_dot_leaves_out_a_column_with_another_role(run, keys):
    table()[["real", "a", "times"]].to_csv("data.csv", index=False)
    done = run(keys, formula="real ~ .")
    assert done.code == 0, done.err
    assert list(jaxreg.load("results/c/model.json").terms) == ["Intercept", "a"]
