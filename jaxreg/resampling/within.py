"""Least squares with absorbed effects, as a dense problem in the columns less their level means.

By the Frisch-Waugh theorem that gives the same border. It does so for a replicate too, if the
level means are the fit's: if only the response is redrawn, or each level is drawn whole.
"""

from dataclasses import replace

import numpy as np

from jaxreg.core.quadratic import Quadratic
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.dense import Dense
from jaxreg.linalg.matrices import dense
from jaxreg.resampling.local import LocalProblem

MAX_BORDER, MAX_CELLS = 48, 25_000_000
"""With more columns, codes are faster. With more cells, the dense copy would pass 300 MB."""


def without_levels(local: LocalProblem) -> LocalProblem:
    """The problem in the border alone, or `local` itself if its replicates need the levels."""
    solved = local.solved
    problem, design, q = solved.problem, solved.problem.design, solved.problem.design.n_border
    if local.keeps_levels or not design.n_levels or not solved.loss.squared:
        return local
    same_means = local.prepared.keeps_counts or local.prepared.draws_whole(design.level_codes())
    if not same_means or q > MAX_BORDER or q * design.n_rows > MAX_CELLS:
        return local
    demeaned = Dense(design.matvec(np.vstack([np.eye(q), -solved.free_curvature.means])))
    coef, relations = solved.coef[:q], problem.relations
    within = replace(
        problem,
        design=demeaned,
        offset=solved.eta - demeaned.matvec(coef),
        penalties=tuple(_of_border(quadratic) for quadratic in problem.quadratics),
        relations=relations and replace(relations, A=relations.A[:, :q]),
    )
    terms = Coordinates.linear(dense(solved.basis[:, :q]))
    own = {
        name: getattr(solved.working, name)[solved.reported] for name in ("redundant", "entangled")
    }
    working = solved.working._replace(design=demeaned, coordinates=terms, moments=None, **own)
    minimum = solved.minimum._replace(solution=solved.minimum.solution._replace(coef=coef))
    solved = replace(solved, working=working, reported=slice(0, len(terms.origin)))
    return LocalProblem(solved.at(within, minimum), local.prepared)


def _of_border(quadratic: Quadratic) -> Quadratic:
    r = quadratic.matrix.shape[0]
    return Quadratic(dense(quadratic.matrix), quadratic.shift[:r], quadratic.strengths[:r])
