"""An edge that is never held whole gives the same fits, in far less memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import jaxreg
from jaxreg.linalg import level_sums
from jaxreg.linalg.structured import Structured
from tests.support import quietly


def zones(n_zones, n_kinds, rows_a_zone):
    random, n = np.random.default_rng(0), n_zones * rows_a_zone
    zone = np.r_[np.arange(n_zones), random.integers(n_zones, size=n - n_zones)]
    frame = pd.DataFrame({"zone": zone, "kind": random.integers(n_kinds, size=n)})
    x, region = random.normal(size=n), zone % 40
    return frame.assign(x=x, region=region, y=1 + random.poisson(np.exp(x / 3 + region / 40)))


@quietly
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + C(kind) + C(zone)", {"loss": "poisson"}),
        ("y ~ x + C(kind) + C(zone)", {"constraints": "x <= 0.1", "cov_type": "HC2"}),
        ("y ~ x + C(kind) + shrunk(zone)", {"loss": "poisson"}),
        ("y ~ x | zone + kind", {"cluster": "region"}),
    ],
)
def test_results_are_those_of_a_held_edge(monkeypatch, tmp_path, formula, options):
    frame = zones(150, 12, 6)

    def results():
        fit = jaxreg.fit(formula, frame, **options)
        fit.save(tmp_path / "model.json")
        loaded = jaxreg.load(tmp_path / "model.json")
        return fit.coef, fit.se, fit.df, fit.cov, fit.conf_int(), loaded.se

    held = results()
    monkeypatch.setattr(Structured, "_has_vast_edge", True)
    monkeypatch.setattr(level_sums, "CHUNK_CELLS", 700)
    for found, expected in zip(results(), held):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-9)


@quietly
def test_many_thin_levels_take_less_memory_than_three_edges():
    frame = zones(60_000, 150, 2)
    jaxreg.fit("y ~ x + C(kind)", frame[:3000])
    tracemalloc.start()
    errors = jaxreg.fit("y ~ x + C(kind) + C(zone)", frame).se
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert errors.notna().all() and peak < 3 * 8 * 60_000 * 150
