"""How often 5% tests reject a true hypothesis."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import jaxreg
from experiments.coverage import settings as s

N_REPLICATES = 399
FIRST_SEED = 2000


class Cell(NamedTuple):
    label: str
    make: Callable
    hypotheses: tuple[str, ...] = ()
    """Without any, the constraints are tested."""


CELLS = [
    Cell("constraints: 20 levels of 10 rows", partial(s.flat_factor, levels=20, rows=10)),
    Cell(
        "constraints: 10 levels, 12 clusters", partial(s.flat_factor, levels=10, rows=24, count=12)
    ),
    *(
        Cell(f"a policy in {k} of 30 states", partial(s.policy, treated=k), ("x == 0",))
        for k in (1, 2, 3, 5)
    ),
    Cell("two slopes, 15 clusters", partial(s.clusters, count=15), ("x0 == 0.5", "x1 == 0")),
    Cell(
        "the same, logistic",
        partial(s.clusters, count=15, loss="logistic"),
        ("x0 == 0.5", "x1 == 0"),
    ),
    Cell("three slopes, leverage, 30 rows", partial(s.leverage, n=30), ("x0 == x1 == x2 == 0",)),
    Cell(
        "two slopes, overdispersed counts",
        partial(s.wrong_variance, loss="poisson"),
        ("x1 == 0.3", "x2 == 0"),
    ),
    Cell("a slope, two-way clusters", s.two_way, ("x0 == 0",)),
]


def run(number, cell, datasets):
    p_values = []
    for seed in range(datasets):
        X, y, _, options = cell.make(np.random.default_rng([FIRST_SEED + number, seed]))
        fit = jaxreg.fit(X, y, **options)
        if cell.hypotheses:
            # The test draws its own weights, so the cheapest scheme with the right clusters serves.
            scheme = "wild_cluster" if cell.label.startswith("a policy") else "auto"
            results = fit, fit.bootstrap(N_REPLICATES, seed=seed, scheme=scheme)
            p_values.append([result.test(*cell.hypotheses).p_value for result in results])
        else:
            p_values.append([fit.constraint_tests().p_value.item()])
    rates = (100 * (np.array(p_values) <= 0.05).mean(axis=0)).round(1)
    return {"data": cell.label, **dict(zip(("fit", "bootstrap"), rates))}
