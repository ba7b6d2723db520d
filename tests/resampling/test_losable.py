"""A replicate that loses a thin level is solved like any other, and loses that level alone."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_array_equal

import jaxreg
from jaxreg.resampling import heavy, programs, refit
from tests.strategy.test_representation import held_as
from tests.support import SHARED, assert_within, needs_shared, quietly

pytestmark = quietly


@pytest.fixture
def fast_path_only(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("A replicate left the fast path.")

    monkeypatch.setattr(refit, "diagnose", refuse)
    monkeypatch.setattr(programs, "by_solver", refuse)


def thin_zones(seed=0):
    """Zone 0, the baseline, and zone 5 have two events. Zone 9 has three rows, and make 2 five."""
    random = np.random.default_rng(seed)
    sizes = [30, 200, 200, 200, 200, 40, 200, 200, 200, 3]
    frame = pd.DataFrame({"zone": np.repeat(np.arange(10), sizes)})
    frame["x"], frame["make"] = (
        random.standard_normal(len(frame)),
        random.integers(2, size=len(frame)),
    )
    frame["y"] = (random.random(len(frame)) < 0.3) * 1
    for zone in (0, 5, 9):
        frame.loc[frame.zone == zone, "y"] = (np.arange(sizes[zone]) < 2) * 1
    frame.loc[[100, 300, 500, 700, 1000], ["make", "y"]] = [[2, 1], [2, 0], [2, 1], [2, 0], [2, 0]]
    return frame


def exact_effects(frame, counts, family):
    """Each zone's linear predictor at x = 0 and make 0, the slope, and make 2's effect."""
    rows, lost = frame.assign(counts=counts)[counts > 0], {}
    for _ in range(2):
        for name in ("zone", "make"):
            for level in frame[name].unique():
                y = rows.y[rows[name] == level]
                if not y.any() or (y.all() and family is sm.families.Binomial):
                    way = np.nan if y.empty else np.inf if y.any() else -np.inf
                    lost.setdefault(f"{name}_{level}", way)
                    rows = rows.drop(y.index)
    X = pd.get_dummies(rows[["x", "zone", "make"]], columns=["zone", "make"], dtype=float)
    model = sm.GLM(rows.y, X.drop(columns="make_0"), family(), freq_weights=rows.counts)
    return pd.concat([model.fit(tol=1e-12).params, pd.Series(lost, dtype=float)])


@pytest.mark.parametrize("structure", [False, True])
@pytest.mark.parametrize(
    ("loss", "family"), [("logistic", sm.families.Binomial), ("poisson", sm.families.Poisson)]
)
def test_only_the_lost_level_is_lost(structure, loss, family, fast_path_only):
    frame = thin_zones()
    with held_as(structure):
        fit = jaxreg.fit("y ~ x + C(zone) + C(make)", frame, loss=loss)
    boot, count = fit.bootstrap(64), 64
    exact = pd.DataFrame(
        [exact_effects(frame, boot.resample_weights(i), family) for i in range(count)]
    )
    zones = exact[[f"zone_{k}" for k in range(10)]].to_numpy()
    with np.errstate(invalid="ignore"):
        expected = np.c_[
            zones[:, 0], exact.x, zones[:, 1:] - zones[:, :1], exact.make_1, exact.make_2
        ]
    found, finite = boot.replicates.to_numpy(), np.isfinite(expected)
    assert 0.05 < (~finite[:, 0]).mean() < 0.3
    assert_array_equal(found[~finite], expected[~finite])
    assert_within(found[finite], expected[finite], np.tile(fit.se, (count, 1))[finite], 0.01)
    assert_array_equal(boot.status == "ok", finite.all(axis=1))

    # With the baseline lost, two other zones can still be compared, and predicted.
    gap = boot.interval(lambda c: np.exp(c["C(zone)[T.2]"] - c["C(zone)[T.1]"]), 0.98, "percentile")
    assert_within(
        gap.iloc[0, 1:], np.quantile(np.exp(zones[:, 2] - zones[:, 1]), [0.01, 0.99]), 1, 2e-3
    )
    new = pd.DataFrame({"x": [0.0], "zone": [3], "make": [0]})
    predicted = boot.predict(new, "linear", level=0.98, method="percentile")
    assert_within(predicted.iloc[0, 1:], np.quantile(zones[:, 3], [0.01, 0.99]), 1, 2e-3)


@pytest.mark.parametrize("structure", [False, True])
def test_a_loss_of_rank_that_is_no_level_is_still_found(structure):
    frame = thin_zones()
    with held_as(structure):
        boot = jaxreg.fit("y ~ C(zone) + C(zone):x", frame).bootstrap(64)
    distinct = np.array([np.count_nonzero(boot.resample_weights(i)[-3:]) for i in range(64)])
    assert (distinct == 1).any()
    assert_array_equal(boot.replicates["C(zone)[9]:x"].isna(), distinct < 2)
    assert np.isfinite(boot.replicates["C(zone)[1]:x"]).all()


def test_firms_that_dominate_a_panel_are_drawn_on_the_fast_path(fast_path_only):
    random = np.random.default_rng(0)
    firm = np.r_[np.arange(6000) % 600, np.arange(3000) % 3]
    frame = pd.DataFrame({"firm": firm, "x": firm % 5 + random.normal(size=9000)})
    frame["y"] = 1 + random.poisson(np.exp(0.2 * frame.x))
    boot = jaxreg.fit("y ~ x | firm", frame, loss="poisson", cluster="firm").bootstrap(32)
    assert isinstance(boot._local.heavy, heavy.HeavyUnits)
    for i in range(4):
        exact = jaxreg.fit(
            "y ~ x | firm", frame, loss="poisson", frequency=boot.resample_weights(i)
        )
        assert_within(boot.replicates.loc[i], exact.coef, boot.se, 0.002)


def test_the_fast_path_stays_on_when_the_heavy_units_hessians_do_not_fit(
    monkeypatch, fast_path_only
):
    fit = jaxreg.fit("y ~ x + C(zone) + C(make)", thin_zones(), loss="poisson")
    expected = fit.bootstrap(64)
    monkeypatch.setattr(heavy, "MAX_TABLE_CELLS", 1)
    found = fit.bootstrap(64)
    assert_array_equal(found.status, expected.status)
    assert_within(found.replicates.x, expected.replicates.x, expected.se.x, 0.002)


@needs_shared
def test_belgian_replicates_equal_exact_refits_in_thin_postcodes_too(fast_path_only):
    frame = pd.read_parquet(SHARED / "real/belgian_motor.parquet")
    frame = frame[frame.groupby("postcode").nclaims.transform("sum") > 0]
    formula = "nclaims ~ coverage + sex + fuel + C(ageph // 10) + bm + C(postcode)"
    fit = jaxreg.fit(formula, frame, loss="poisson", exposure="expo")
    boot, gaps = fit.bootstrap(32), []
    for i, found in boot.replicates[:4].iterrows():
        counts = boot.resample_weights(i)
        kept = (frame.nclaims * counts).groupby(frame.postcode).transform("sum") > 0
        exact = jaxreg.fit(formula, frame, loss="poisson", exposure="expo", frequency=counts * kept)
        assert 3 < (~np.isfinite(found)).sum() == len(found) - len(exact.coef)
        gaps.append(((found - exact.coef) / fit.se).abs().max())
    assert max(gaps) <= 0.01
    assert np.median(gaps) <= 0.001
