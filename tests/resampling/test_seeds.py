"""What a seed draws is a promise: a published analysis must repeat under any later version.

The expected values are those of version 0.1.0. A failure here is a break of that promise, so
mend the code rather than the numbers. The Poisson scheme with large frequencies is left out, since
it draws with `jax.random.poisson`, whose numbers for a large mean depend on the version of JAX.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxreg
from tests.support import quietly

ROWS = np.arange(60)
FRAME = pd.DataFrame(
    {
        "x": np.cos(ROWS),
        "y": np.cos(ROWS) + np.sin(ROWS**2),
        "event": (ROWS**2 % 7 < 2) * 1,
        "w": 1 + ROWS % 5 / 2,
        "times": 1 + ROWS % 3,
        "thousands": 1000 * (1 + ROWS % 3),
        "firm": ROWS * 7 % 15,
        "year": ROWS // 15,
        "town": np.array(list("qwertyuiopas"))[ROWS % 12],
        "band": np.array(["top", "low", "mid"])[ROWS % 3],
    }
)
TIMES, THOUSANDS = {"frequency": "times"}, {"frequency": "thousands"}
FIRM, TWO_WAY = {"cluster": "firm"}, {"cluster": ["firm", "year"]}
CASES = {
    "pairs": ("pairs", {}, {}),
    "pairs, frequencies": ("pairs", TIMES, {}),
    "pairs, large frequencies": ("pairs", THOUSANDS, {}),
    "strata": ("stratified", {}, {"strata": "band"}),
    "strata of the response": ("stratified", {"loss": "logistic"}, {}),
    "strata, frequencies": ("stratified", TIMES, {"strata": "year"}),
    "strata, large frequencies": ("stratified", THOUSANDS, {"strata": "band"}),
    "strata of clusters": ("stratified", FIRM, {"strata": "band"}),
    "clusters": ("auto", FIRM, {}),
    "clusters named by text": ("cluster", {}, {"cluster": "town"}),
    "clusters, frequencies": ("cluster", FIRM | TIMES, {}),
    "two clusters": ("cluster", TWO_WAY, {}),
    "bayesian": ("bayesian", {}, {}),
    "bayesian, frequencies": ("bayesian", TIMES, {}),
    "bayesian, clusters": ("bayesian", FIRM, {}),
    "poisson": ("poisson", {}, {}),
    "poisson, frequencies": ("poisson", TIMES, {}),
    "poisson, two clusters": ("poisson", TWO_WAY, {}),
    "moving blocks": ("moving_block", {}, {"block_length": 4}),
    "moving blocks, frequencies": ("moving_block", TIMES, {"block_length": 7}),
    "stationary blocks": ("stationary_block", {}, {"block_length": 4}),
    "stationary blocks, frequencies": ("stationary_block", TIMES, {"block_length": 7}),
    "residual": ("residual", {}, {}),
    "residual, weights, frequencies": ("residual", {"weights": "w"} | TIMES, {}),
    "wild": ("wild", {}, {}),
    "wild, mammen": ("wild", {}, {"wild_weights": "mammen"}),
    "wild, webb": ("wild", {}, {"wild_weights": "webb"}),
    "wild, frequencies": ("wild", TIMES, {}),
    "wild clusters": ("wild_cluster", FIRM, {}),
    "wild clusters, mammen": ("wild_cluster", FIRM, {"wild_weights": "mammen"}),
    "wild clusters, few": ("wild_cluster", {"cluster": "town"}, {}),
}
"""The scheme, the keywords of the fit, and those of the bootstrap."""
DRAWN = {
    "pairs": [7.2438756, -3.433632],
    "pairs, frequencies": [12.5506796, 9.2886728],
    "pairs, large frequencies": [2100.1237718, 2157.8744242],
    "strata": [2.8129927, 2.1665363],
    "strata of the response": [3.4171178, -7.7657165],
    "strata, frequencies": [0.4331105, -3.812908],
    "strata, large frequencies": [2299.7385704, 2081.1259486],
    "strata of clusters": [6.9855591, 5.008419],
    "clusters": [7.5443745, 4.2097638],
    "clusters named by text": [-11.2357302, 2.2065156],
    "clusters, frequencies": [9.9547859, 6.7614027],
    "two clusters": [11.282591, 13.4662257],
    "bayesian": [0.9049515, 0.7445232],
    "bayesian, frequencies": [-4.4809707, -11.1281505],
    "bayesian, clusters": [11.9575387, 2.4327283],
    "poisson": [-7.6048633, -4.6198968],
    "poisson, frequencies": [5.1767032, -1.0486422],
    "poisson, two clusters": [1.0778474, -0.8719314],
    "moving blocks": [2.228522, -12.8402066],
    "moving blocks, frequencies": [-6.6583672, 5.7448838],
    "stationary blocks": [3.365406, -6.2219322],
    "stationary blocks, frequencies": [13.1929214, -7.1355333],
    "residual": [20.72064, 29.2577973],
    "residual, weights, frequencies": [30.0075579, 27.2375227],
    "wild": [30.9374716, 29.753263],
    "wild, mammen": [30.2630374, 26.7218734],
    "wild, webb": [30.8542877, 29.7028541],
    "wild, frequencies": [26.6768613, 26.5066853],
    "wild clusters": [25.8736524, 34.2009038],
    "wild clusters, mammen": [27.8814876, 27.4884402],
    "wild clusters, few": [25.61566, 30.4734572],
}
"""The fingerprints of the first replicate and the fortieth."""
FOLDS = {
    "rows": "213121133013131131200330330003220110032112012032200132223220",
    "events": "012301113113112203331332130211200220330120020100332233220021",
    "clusters": "110300210323213110300210323213110300210323213110300210323213",
}
DESCENTS = {
    1: [0.02848768142, 1.01329687474],
    8: [-0.00763553289, 0.28546203668],
}


def fingerprint(values):
    """One number that changes if any value does, or if any two change places."""
    return float(np.asarray(values, float) @ np.sin(1 + np.arange(len(values))))


def drawn(case):
    scheme, fitting, resampling = CASES[case]
    fit = jaxreg.fit("event ~ x" if "loss" in fitting else "y ~ x", FRAME, **fitting)
    boot = fit.bootstrap(40, seed=7, scheme=scheme, **resampling)
    redraws_y = scheme.startswith(("wild", "residual"))
    data = boot.resample_response if redraws_y else boot.resample_weights
    return [fingerprint(data(0)), fingerprint(data(39))]


def folds(case):
    options = {"rows": {}, "events": {"loss": "logistic"}, "clusters": FIRM}[case]
    formula = "event ~ x" if case == "events" else "y ~ x"
    path = jaxreg.path(formula, FRAME, penalty="ridge", alphas=[0.1], folds=4, seed=7, **options)
    return "".join(map(str, path.folds))


def descent(batch_size):
    """Two epochs at a fixed rate end at a point that depends on the order of the rows."""
    solver = jaxreg.SGD("sgd", 0.02, batch_size, max_epochs=2, seed=7, scale=False)
    return jaxreg.fit("y ~ x", FRAME, solver=solver).coef.tolist()


@quietly
@pytest.mark.parametrize("case", CASES)
def test_a_seed_draws_the_same_resamples(case):
    # Exponential weights are float32, and its logarithm differs a little between processors.
    assert_allclose(drawn(case), DRAWN[case], 1e-9, 2e-5 if "bayesian" in case else 1e-6)


def test_the_default_seed_draws_the_same_counts():
    counts = jaxreg.fit("y ~ x", FRAME).bootstrap(40).resample_weights(0)
    assert "".join(f"{count:.0f}" for count in counts) == (
        "011310120100130020112111103111211120023010131001100221003110"
    )


@pytest.mark.parametrize("case", FOLDS)
def test_a_seed_deals_the_same_folds(case):
    assert folds(case) == FOLDS[case]


@quietly
@pytest.mark.parametrize("batch_size", DESCENTS)
def test_a_seed_shuffles_the_same_for_sgd(batch_size):
    assert_allclose(descent(batch_size), DESCENTS[batch_size], 0, 1e-9)
