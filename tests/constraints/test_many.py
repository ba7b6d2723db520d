"""Many more relations than terms, and many more terms than relations."""

import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import jaxreg
from jaxreg.constraints import resolve
from tests.support import ABC, assert_replicates_match, design, table

NAMES = ["a", "b", "c"]


def test_redundant_bounds_change_no_result():
    few = jaxreg.fit("real" + ABC, table(), constraints="c >= 0")
    texts = [f"c >= {-i}" for i in range(1999)] + ["2 * c >= 0"]
    many = jaxreg.fit("real" + ABC, table(), constraints=texts[::-1])
    assert many.active == ["2 * c >= 0", "c >= 0"]
    assert_allclose(many.table(), few.table(), 1e-9)
    assert_allclose(many.constraint_tests().p_value, few.constraint_tests().p_value)
    boot, expected = many.bootstrap(200), few.bootstrap(200)
    assert_allclose(boot.conf_int(), expected.conf_int(), 1e-9)
    assert list(boot.binding.index) == texts[::-1]
    assert_array_equal(boot.binding, expected.binding["c >= 0"] * np.r_[1, np.zeros(1998), 1])
    assert "c >= -1998" in boot.summary()
    assert "Binding: 2 * c >= 0" in many.summary()


def test_random_inequalities_on_few_terms_equal_cvxpy():
    frame, random, coef = table(), np.random.default_rng(0), cp.Variable(4)
    G, h = random.standard_normal((2000, 3)) * [1, 2, 10], random.uniform(0.5, 2, 2000)
    fit = jaxreg.fit("real" + ABC, frame, constraints=jaxreg.inequalities(G, h, NAMES))
    boot = fit.bootstrap(100)

    def exact(counts):
        goal = counts @ cp.square(frame.real.to_numpy() - design(frame) @ coef)
        problem = cp.Problem(cp.Minimize(goal), [G @ coef[1:] <= h])
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        return coef.value

    assert_allclose(fit.coef, exact(np.ones(len(frame))), 1e-6)
    assert_replicates_match(boot, lambda i: exact(boot.resample_weights(i)), 4)
    assert fit.active == list(boot.binding.index[h - G @ fit.coef[NAMES] < 1e-9]) != []
    assert_allclose(boot.binding, (h - boot.replicates[NAMES] @ G.T < 1e-9).mean())
    assert np.isfinite(fit.conf_int()).all(axis=None)


@pytest.mark.parametrize("seed", range(8))
def test_leaving_rows_out_keeps_the_feasible_set_and_what_binds(seed):
    """Small whole numbers give many ties, and rows that meet in one corner."""
    random = np.random.default_rng(seed)
    G, slack = random.integers(-2, 3, (150, 3)), random.integers(0, 8, 150)
    G, slack = G[G.any(axis=1)], slack[G.any(axis=1)]
    slack[:40] = np.where(G[:40].sum(axis=1) > 0, 0, 1)
    slack[40:] += 1
    equality = (np.arange(len(G)) < 40) & (G[:, 2] == 0) & (G[:, 0] == G[:, 1]) & (seed % 2 == 1)
    h = G @ [3, -1, 2] + slack * ~equality
    texts = [
        f"{a} * a + {b} * b + {c} * c {'==' if equal else '<='} {bound} + 0 * {i}"
        for i, ((a, b, c), bound, equal) in enumerate(zip(G, h, equality))
    ]
    system = resolve(texts, NAMES)
    assert len(system.h) < 40
    kept = np.vstack([system.G, -system.G[system.equality]])
    for cost in random.standard_normal((10, 3)):
        bounds = np.r_[system.h, -system.h[system.equality]]
        corner = linprog(cost, kept, bounds, bounds=(None, None)).x
        whole = linprog(cost, G, h, G[equality], h[equality], bounds=(None, None)).x
        assert_allclose(corner, whole, atol=1e-8)
        labels, binds = system.binding((system.h - system.G @ corner < 1e-8)[None])
        assert labels == texts
        assert_array_equal(binds, h - G @ corner < 1e-8)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_row_that_cuts_off_a_small_corner_is_kept_in_any_units(unit):
    loose = [f"a + {i} * b <= {unit * (i + 5)}" for i in range(2, 40)]
    cut = f"a + b <= {unit * (2 - 1e-9)!r}"
    system = resolve([f"a <= {unit}", f"b <= {unit}", cut, *loose], NAMES)
    assert system.labels == [f"a <= {unit}", f"b <= {unit}", cut]


def test_too_many_necessary_relations_are_refused():
    G = np.random.default_rng(0).standard_normal((2000, 3))
    with pytest.raises(jaxreg.ConstraintError, match="over 112 relations among 3 terms"):
        resolve(jaxreg.inequalities(G, np.linalg.norm(G, axis=1)), NAMES)


def test_a_contradiction_among_many_names_only_its_parts():
    texts = [f"a >= {-i}" for i in range(1998)] + ["b >= a", "b <= -0.5"]
    with pytest.raises(jaxreg.ConstraintError, match=r"other: 'a >= 0', 'b >= a', 'b <= -0.5'\.$"):
        resolve(texts, NAMES)


def test_rows_whose_labels_round_alike_are_both_kept():
    system = resolve(jaxreg.inequalities([[1], [1]], [1_000_000.1, 1_000_000.4], ["a"]), NAMES)
    assert system.ranges[1, 0] == 1_000_000.1


@pytest.mark.parametrize("seed", range(6))
def test_ranges_of_orders_and_bounds_equal_linear_programs(seed):
    random, units = np.random.default_rng(seed), np.eye(7, 6)
    pairs = np.array([random.choice(7, 2, replace=False) for _ in range(9)])
    G = (units[pairs[:, 0]] - units[pairs[:, 1]]) * random.integers(1, 4, (9, 1))
    h = G @ random.standard_normal(6) + np.r_[0, random.random(8)]
    names = [f"x{j}" for j in range(6)]
    first = " + ".join(f"{weight} * {name}" for weight, name in zip(G[0], names))
    system = resolve([f"{first} == {h[0]}", jaxreg.inequalities(G[1:], h[1:])], names)
    for sign, found in zip((1, -1), system.ranges):
        programs = [linprog(sign * u, G, h, G[:1], h[:1], bounds=(None, None)) for u in units[:6]]
        assert_allclose(sign * found, [p.fun if p.status == 0 else -np.inf for p in programs])


def test_a_huge_factor_costs_no_row_of_its_length_for_each_relation():
    terms = ["Intercept", *(f"zone[T.{i}]" for i in range(100_000)), "debt"]
    texts = [f"zone[T.{i + 1}] >= zone[T.{i}]" for i in range(500, 700)]
    constraints = [*texts, jaxreg.decaying(["debt", "zone[T.7]"]), "debt <= 2"]
    assert len(resolve(constraints, terms).chains) == 2
    tracemalloc.start()
    system = resolve(constraints, terms)
    ranges, peak = system.ranges, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * len(terms)
    assert system.columns.tolist() == [8, *range(501, 702), 100_001]
    assert_array_equal(ranges[:, [0, 8, -1]], [[-np.inf, 0, 0], [np.inf, 2, 2]])
    with pytest.raises(jaxreg.ConstraintError, match="Did you mean 'debt'"):
        resolve("dept >= 0", terms)


def test_a_typo_in_an_option_is_an_option_error():
    boot = jaxreg.fit("real" + ABC, table()).bootstrap(200)
    for call in (
        lambda: jaxreg.fit("real" + ABC, table(), start={"intercept": 1}),
        lambda: boot.conf_int(terms=["intercept"]),
        lambda: jaxreg.plots.histogram(boot, "intercept"),
        lambda: jaxreg.plots.coefficients(boot, terms=["intercept"]),
    ):
        with pytest.raises(jaxreg.OptionError, match="Did you mean 'Intercept'"):
            call()
