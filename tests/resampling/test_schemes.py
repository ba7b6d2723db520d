import numpy as np
import pytest
from arch.bootstrap import MovingBlockBootstrap, StationaryBootstrap
from numpy.testing import assert_allclose, assert_array_equal

import jaxreg
from tests.support import ABC, assert_replicates_match, design, table

B = 4000
FRAME = table()
FRAME["real"] += np.convolve(FRAME.w - 1.75, np.ones(8), "same") * FRAME.a / 3 + FRAME.firm % 4
X, Y, N = design(FRAME), FRAME.real.to_numpy(), len(FRAME)
FITTED = X @ np.linalg.lstsq(X, Y)[0]
ROOT_5 = np.sqrt(5)


def least_squares(counts=1.0, y=Y):
    return np.linalg.solve(X.T * counts @ X, X.T * counts @ y)


def tally(rows):
    return np.bincount(rows, minlength=N)


def stratified(random):
    return tally(np.concatenate([random.choice(r, len(r)) for r in np.split(np.arange(N), 10)]))


def wild(factors):
    return 1.0, FITTED + factors * (Y - FITTED)


def mammen(random):
    values = [(1 - ROOT_5) / 2, (1 + ROOT_5) / 2]
    return random.choice(values, N, p=np.array(values[::-1]) * [1, -1] / ROOT_5)


PLAIN_LOOPS = [
    ({"scheme": "pairs"}, lambda r: (tally(r.integers(N, size=N)),)),
    ({"scheme": "stratified", "strata": "year"}, lambda r: (stratified(r),)),
    ({"cluster": "firm"}, lambda r: (r.multinomial(25, [0.04] * 25)[FRAME.firm],)),
    ({"scheme": "bayesian"}, lambda r: (r.exponential(size=N),)),
    ({"scheme": "poisson"}, lambda r: (r.poisson(size=N),)),
    ({"scheme": "residual"}, lambda r: (1.0, FITTED + r.choice(Y - FITTED, N))),
    ({"scheme": "wild"}, lambda r: wild(r.choice([-1, 1], N))),
    ({"scheme": "wild", "wild_weights": "mammen"}, lambda r: wild(mammen(r))),
    (
        {"scheme": "wild_cluster", "cluster": "year"},
        lambda r: wild((r.choice([-1, 1], 10) * np.sqrt(r.integers(1, 4, 10) / 2))[FRAME.year]),
    ),
]


def assert_same_distribution(boot, others):
    """Within four times the simulation error of two runs."""
    assert_allclose(boot.replicates.std(), np.std(others, axis=0), 4 / np.sqrt(B))
    gaps = (
        boot.replicates.quantile([0.1, 0.5, 0.9]) - np.quantile(others, [0.1, 0.5, 0.9], 0)
    ) / boot.se
    assert gaps.abs().max(axis=None) < 4 * 2.5 / np.sqrt(B)
    assert_replicates_match(
        boot, lambda i: least_squares(boot.resample_weights(i), boot.resample_response(i))
    )


@pytest.mark.parametrize(("options", "draw"), PLAIN_LOOPS, ids=[str(o) for o, _ in PLAIN_LOOPS])
def test_a_scheme_matches_a_plain_loop(options, draw):
    boot, random = jaxreg.fit("real" + ABC, FRAME).bootstrap(B, **options), np.random.default_rng(0)
    assert boot.scheme == options.get("scheme", "cluster")
    assert_same_distribution(boot, [least_squares(*draw(random)) for _ in range(B)])
    if "strata" in options:
        assert_array_equal(np.bincount(FRAME.year, boot.resample_weights(5)), 25)


@pytest.mark.parametrize(
    ("scheme", "peer"),
    [("moving_block", MovingBlockBootstrap), ("stationary_block", StationaryBootstrap)],
)
def test_a_block_scheme_matches_arch(scheme, peer):
    boot = jaxreg.fit("real" + ABC, FRAME).bootstrap(B, scheme=scheme, block_length=9)
    others = peer(9, np.arange(N), seed=0).apply(lambda rows: least_squares(tally(rows)), B)
    assert_same_distribution(boot, others)


@pytest.mark.parametrize("factor", [1, 100_000])
def test_frequencies_resample_the_units(factor):
    fit = jaxreg.fit("real" + ABC, FRAME, frequency=FRAME.times * factor, cov_type="HC0")
    boot = fit.bootstrap(1000)
    assert boot.resample_weights(0).sum() == fit.n_obs
    assert_allclose(boot.se, fit.se, 0.1)


def test_auto_follows_the_clusters_of_the_fit():
    boot = jaxreg.fit("real" + ABC, FRAME, cluster="firm").bootstrap(10)
    assert "cluster over 25 clusters" in repr(boot)
    assert_array_equal(boot.resample_weights(3), np.tile(boot.resample_weights(3)[:25], 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "wild"}, "for the squared loss"),
        ({"scheme": "cluster"}, "needs cluster="),
        ({"scheme": "bayes"}, "Did you mean 'bayesian'"),
        ({"block_length": 5}, "goes with the scheme moving_block"),
        ({"n_replicates": 10**9}, "10,000,000"),
    ],
)
def test_an_unsuitable_choice_is_refused(options, message):
    with pytest.raises(jaxreg.OptionError, match=message):
        jaxreg.fit("count" + ABC, FRAME, loss="poisson").bootstrap(**options)
