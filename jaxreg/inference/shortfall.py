"""How far SGD stopped from the optimum."""

import numpy as np

from jaxreg.inference.solved import SolvedProblem


def at_optimum(solved: SolvedProblem) -> SolvedProblem:
    """The problem at the minimum itself, which is where it is unless SGD solved it."""
    minimum = solved.minimum
    if minimum.optimum is None:
        return solved
    return solved.at(solved.problem, minimum._replace(solution=minimum.optimum))


def shortfall(solved: SolvedProblem, optimum: SolvedProblem) -> float:
    """The greatest gap between the two over the terms, in standard errors."""
    terms = solved.basis[solved.estimable]
    if (pilot := solved.minimum.pilot) is None:
        errors = optimum.rough_se(terms)
    else:
        spread = max(pilot.dispersion, solved.minimum.least_dispersion)
        errors = pilot.curvature.as_covariance().standard_errors(terms) * np.sqrt(spread / solved.n)
    return float(np.max(np.abs(terms @ (solved.coef - optimum.coef)) / errors))
