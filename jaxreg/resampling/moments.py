"""Least squares under a cluster bootstrap, from each cluster's sums of products.

A replicate's Hessian and gradient are those sums times its counts, so it never reads the rows.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.core.solution import Solution, Status, status_of
from jaxreg.linalg.bordered import Bordered
from jaxreg.linalg.small import triangle_places
from jaxreg.resampling.batches import Job
from jaxreg.resampling.chunk_memory import with_chunk_bytes
from jaxreg.resampling.local import LocalProblem
from jaxreg.resampling.programs import Lanes, Reference, Shared, choose_all
from jaxreg.resampling.schemes import Clustered
from jaxreg.runtime.backend import SOLVER_OPTIONS, Array, empty_aligned, padded_size
from jaxreg.runtime.compiling import jit
from jaxreg.runtime.threads import in_parallel

MAX_COLUMNS, MAX_CELLS = 48, 25_000_000
"""With more columns, the sums cost more than 500 replicates. With more cells, over 200 MB."""
FEWEST_LANES, MOST_LANES, CHUNK_CELLS = 32, 256, 1 << 20
"""On a CPU, a chunk has about this many counts: enough work to be worth a call."""


class ClusterSums(NamedTuple):
    sums: Array
    """For each cluster, the upper triangle of its Hessian and then its gradient, as a column."""
    reference: Reference
    to_local: Array
    """From a step in the working coefficients to the coefficients of a replicate."""


def moments_job(local: LocalProblem, on_cpu: bool) -> Job | None:
    """The job, if the model is plain least squares with at most two sums for each cell of X."""
    solved, scheme, clusters = local.solved, local.prepared.scheme, local.prepared.clusters
    problem, p = solved.problem, solved.problem.n_coef
    is_plain = solved.loss.squared and not (problem.has_penalty or problem.relations)
    is_one_way = isinstance(scheme, Clustered) and len(clusters) == 1
    if not (is_plain and is_one_way and problem.design.is_dense) or local.watch is not None:
        return None
    size, n_sums = padded_size(int(clusters[0].max()) + 1), p * (p + 3) // 2
    if p > MAX_COLUMNS or size * n_sums > min(2 * problem.n_rows * p, MAX_CELLS):
        return None
    X, sums = problem.design.matrix(), empty_aligned((n_sums, size), np.float64)
    places = triangle_places(p)

    def by_cluster(values: np.ndarray) -> np.ndarray:
        return problem.design.group_sums(problem.shares * values, clusters[0], size).border.T

    def fill(j: int) -> None:
        sums[places[j, j:]] = 2 * by_cluster(X[:, j])[j:]

    list(in_parallel(fill, range(p)))
    sums[-p:] = by_cluster(solved.terms.slope)
    reference = Reference(sums.sum(axis=1)[places], np.zeros(0))
    method = ClusterSums(sums, reference, local.coordinates.inverse_basis())
    shared = Shared(problem.take(np.arange(1)), scheme, None, method, on_cpu)
    lanes = int(np.clip(CHUNK_CELLS // size, FEWEST_LANES, MOST_LANES))
    return with_chunk_bytes(Job(by_moments, shared, 24 * size + 64 * p * p, lanes, sums.size), size)


def _by_moments(shared: Shared, lanes: Lanes) -> Any:
    method, p = shared.method, lanes.coef.shape[1]
    (counts,) = choose_all(shared, lanes.streams, method.sums.shape[1])

    def one(totals: Array, lane: Lanes) -> tuple[Solution, Array]:
        hessian = Bordered.of(totals[triangle_places(p)])
        curvature, lost = method.reference.curvature_of(hessian)
        coef = jnp.where(lost, lane.coef, -method.to_local @ curvature.solve(totals[-p:]))
        status = status_of(~lost, (lost, Status.CURVATURE_LOST))
        return Solution(coef, lane.multipliers, {}, status, 1), jnp.asarray(False)

    totals = method.sums @ counts.astype(float)
    return jax.vmap(one, (1, 0))(totals, lanes), jnp.zeros((len(lanes.streams), 0), jnp.uint8)


by_moments = jit(_by_moments, compiler_options=SOLVER_OPTIONS)
