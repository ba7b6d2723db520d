"""Turns what a user states into a numerical problem."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from jaxreg.constraints import System, resolve
from jaxreg.core.firth import Firth
from jaxreg.core.problem import Problem, SmoothPenalty
from jaxreg.core.quadratic import Adjustable
from jaxreg.core.relations import Relations
from jaxreg.data.matrix import Absorbed, Coded
from jaxreg.data.response import Coding
from jaxreg.data.sample import RowOptions, Sample, read_sample
from jaxreg.errors import ConstraintError, DataError, OptionError, listing, refuse_traced, warn
from jaxreg.inference.cells import Partition, guess_partitions
from jaxreg.inference.covariance import Clusters
from jaxreg.linalg.columns import Codes, Sparse
from jaxreg.linalg.matrices import Matrix, dense, indicators
from jaxreg.losses import Loss
from jaxreg.losses.checks import check_arguments, check_columns, check_loss
from jaxreg.losses.kernel import trace_loss
from jaxreg.losses.predictions import Mean, trace_mean
from jaxreg.model import absorbed as absorption
from jaxreg.model.designs import Needs, by_term, lay_out
from jaxreg.model.penalized import PriorTerm, are_constants, prior_terms, prior_weights, terms_under
from jaxreg.penalties import Penalty
from jaxreg.runtime.backend import side_by_side
from jaxreg.strategy.conditioning import WorkingDesign
from jaxreg.strategy.sizes import column_spreads

UNSCALED = ("identity", "inverse")
"""The links under which the log of an exposure means nothing, unless the response is a log."""


class Statement(NamedTuple):
    """The data of a model, as the user gave them to `fit` or `path`."""

    X: Any
    """A formula, or the predictors."""
    y: Any
    """The table of a formula, or the response."""
    options: RowOptions
    loss: Loss
    constraints: Any
    intercept: bool
    event: Any
    predictors: Mapping[str, str] | None = None
    """The formulas of further predictors."""
    classes: Sequence[Any] | None = None

    def read(self, folds: Any = None) -> Sample:
        """A column that `folds` names is no part of a formula's dot."""
        loss, given = self.loss, {"X": self.X, "y": self.y, **self.options._asdict()}
        for name, value in (given | {"The loss": dict(loss.settings)}).items():
            refuse_traced(name, value)
        coding = coding_of(loss, self.event, self.classes)
        if loss.classes == "unordered" and not (
            self.options.offset is self.options.exposure is None
        ):
            raise OptionError(f"The {loss.name} loss has no main predictor to add an offset to.")
        check_arguments(loss)
        further = further_formulas(loss, self.predictors)
        sample = read_sample(self.X, self.y, coding, self.intercept, self.options, folds, further)
        is_logged = sample.response.encoder.name.startswith(("log(", "np.log("))
        if self.options.exposure is not None and loss.link in UNSCALED and not is_logged:
            raise OptionError(
                f"An exposure multiplies the mean only under a log link, and {loss.name} has the "
                f'{loss.link} link. Choose a loss such as "poisson", "gamma" or "tweedie". To add '
                "a column to eta as it stands, give it as offset=."
            )
        return sample


def coding_of(loss: Loss, event: Any, classes: Any) -> Coding:
    if classes is not None:
        if not loss.classes:
            raise OptionError(f"classes= is for a loss of several classes, not for {loss.name}.")
        if np.ndim(classes) != 1 or len(set(classes := list(classes))) < len(classes):
            raise OptionError(f"classes must list each label once, unlike {classes!r}.")
    if event is not None and (loss.classes or loss.censored):
        raise OptionError(f"event= is for a binary loss, not for {loss.name}.")
    kind = "censored" if loss.censored else loss.classes
    return Coding(loss.name, loss.y_range, loss.takes_labels, event, kind, classes)


def further_formulas(loss: Loss, given: Mapping[str, str] | None) -> dict[str, str]:
    """Of each further predictor of the loss."""
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(x, str) for x in given.values())):
        raise OptionError('predictors must give a formula by name, as in {"log_sd": "~ x"}.')
    for name in given.keys() - loss.predictors.keys():
        has = f"only {listing(loss.predictors)}" if loss.predictors else "none"
        raise OptionError(f"The loss {loss!r} has no further predictor {name!r}. It has {has}.")
    return {name: given.get(name, "~ 1") for name in loss.predictors}


@dataclass(frozen=True)
class Specification:
    """A problem without its penalty, and the names that go with it.

    Arrays by term cover the absorbed effects too, if there are any. `reported` picks the others.
    """

    sample: Sample
    """Without its design, which the user may change."""
    formula: str | None
    further: Mapping[str, str]
    """The formula of each further predictor."""
    columns: RowOptions
    """For each per-row option: its column's name, True if it was an array, or None."""
    working: WorkingDesign
    problem: Problem
    mean: Mean | None
    system: System | None
    weight_scale: float
    penalty_scales: np.ndarray
    """What each part of the penalty multiplies each coefficient by, shape (parts, terms)."""
    priors: Sequence[PriorTerm]
    reported: slice
    coded: Sequence[Sequence[Coded]]
    """For each predictor: the terms with factors, and last the absorbed ones."""
    centred: Sequence[Matrix]
    """For each predictor, as in `WorkingDesign`."""
    absorbed: Sequence[Absorbed]
    null: np.ndarray | None
    """If terms are redundant, their `estimability.null_vector`."""
    infinite: np.ndarray | None = None
    """If parameters are held at a limit: for each term, 1 or -1 if it is infinite, and else 0."""

    @cached_property
    def partitions(self) -> list[Partition]:
        """The sets of rows that may have a coefficient to themselves."""
        return list(self._partitions())

    def _partitions(self) -> Iterator[Partition]:
        for j, (coded, centred) in enumerate(zip(self.coded, self.centred)):
            for number, part in enumerate(coded):
                codes = Codes(part.codes, part.values, part.coding.shape[0])
                is_absorbed = not j and number >= len(coded) - len(self.absorbed)
                yield Partition(codes, part.term, part.levels, is_absorbed, j)
            if scipy.sparse.issparse(centred):
                yield Partition(Sparse(centred), predictor=j)
            else:
                yield from (found._replace(predictor=j) for found in guess_partitions(centred))

    def clusters(self, codes: Sequence[np.ndarray]) -> Clusters:
        return Clusters(
            codes, absorption.count_nested(self.absorbed, codes, self.working.redundant)
        )

    def user_relations(self, penalty: Penalty) -> Relations | None:
        """The constraints and then the lasso terms, over the terms."""
        l1, system = penalty.resolve(self.penalty_scales).l1, self.system
        if system is None and not l1.any():
            return None
        lasso = np.flatnonzero(l1)
        rows = [_constraint_rows(system, self.reported, len(l1)), indicators(lasso, len(l1))]
        h, equality = (system.h, system.equality) if system else (np.zeros(0), np.zeros(0, bool))
        return Relations.of(scipy.sparse.vstack(rows, "csr"), h, equality, l1[lasso])

    def quadratic(self, l2: np.ndarray, alphas: np.ndarray) -> Adjustable:
        """A ridge by term, and the priors at these strengths. Those that are NaN are left open."""
        weights, is_open = prior_weights(self.priors, len(l2)), np.isnan(alphas)
        fixed = l2 + alphas[~is_open] @ weights[~is_open]
        basis, n_border = self.working.coordinates.basis, self.problem.design.n_border
        return Adjustable.on_terms(basis, n_border, fixed, weights[is_open])

    def withheld(self, penalty: Penalty) -> np.ndarray:
        """Whether each reported term goes without an interval, since `penalty` biases it."""
        l1, l2 = penalty.resolve(self.penalty_scales)
        found = (l1 + l2)[self.reported] > 0
        if not penalty.shrinks:
            return found
        has_others = not (found | are_constants(self.sample.encoder)).all()
        return found | (not has_others or (self.system is not None and l1.any()))

    @property
    def alphas(self) -> np.ndarray:
        """The strength of each of the priors, or NaN where the data are to choose it."""
        return np.array([prior.alpha for prior in self.priors], float)

    def with_alphas(self, alphas: np.ndarray) -> "Specification":
        priors = [prior._replace(alpha=alpha) for prior, alpha in zip(self.priors, alphas)]
        return replace(self, priors=priors)

    def with_penalty(self, penalty: Penalty, alphas: np.ndarray | None = None) -> Problem:
        """`alphas` take the place of the priors' own."""
        problem, coordinates = self.problem, self.working.coordinates
        penalties: list[SmoothPenalty] = []
        if (l2 := penalty.resolve(self.penalty_scales).l2).any() or self.priors:
            penalties.append(
                self.quadratic(l2, self.alphas if alphas is None else alphas).at(np.zeros(0))
            )
        if penalty.firth:
            kernel = problem.kernel
            if not kernel.loss.canonical or kernel.loss.free_dispersion:
                raise OptionError(
                    "Firth's correction is for the logistic and poisson losses, and for your own "
                    f"if it declares canonical=True. For {kernel.loss.name}, a ridge penalty also "
                    "gives finite estimates."
                )
            of_slope = trace_loss(kernel.loss, kernel.y_shape, order=1)
            penalties.append(Firth(1 / self.weight_scale, of_slope))
        if (relations := self.user_relations(penalty)) is not None:
            relations = relations.in_coordinates(coordinates)
            relations = replace(relations, A=dense(relations.A))
        return replace(problem, penalties=tuple(penalties), relations=relations)


def _constraint_rows(system: System | None, reported: slice, n_terms: int) -> Matrix:
    if system is None:
        return scipy.sparse.csr_array((0, n_terms))
    return scipy.sparse.csr_array(system.G) @ indicators(reported.start + system.columns, n_terms)


def specify(
    statement: Statement,
    sample: Sample,
    penalty: Penalty,
    exact: bool = True,
    one_strength: bool = True,
) -> Specification:
    """`exact` says that the solver is not SGD. Without `one_strength`, the result serves every
    strength of this kind of penalty.
    """
    loss, y, n = statement.loss, sample.response.y, len(sample.X)
    check_columns(loss, y.size // n)
    eta_shape = (len(sample.blocks),) * loss.has_several
    kernel, mean = trace_loss(loss, y.shape[1:], eta_shape), trace_mean(loss, eta_shape)
    check_loss(kernel, mean, n)
    system = resolve(statement.constraints, sample.terms, sample.encoder)

    ones = np.ones(n)
    counts = ones if sample.frequency is None else sample.frequency
    total = counts.sum()
    weight_scale = 1.0 if sample.weights is None else float(counts @ sample.weights / total)
    weights = ones if sample.weights is None else sample.weights / weight_scale
    shares = counts / total if sample.weights is None else counts * weights / total

    held = None if system is None else _constraint_rows(system, slice(0, None), len(sample.terms))
    is_squared = loss.squared and exact
    target = (y - sample.offset if sample.offset.any() else y) if is_squared else None
    encoder, scales = sample.encoder, _penalty_scales(sample, loss, penalty, shares)
    own = prior_weights(prior_terms(encoder, encoder.intercept), scales.shape[1]).any(axis=0)
    needs = Needs(penalty.resolve(scales), np.asarray(own), held, exact, one_strength)
    laid = lay_out(sample, loss, needs, shares, target)
    working, reported, null, caught = laid.working, laid.reported, laid.null, np.zeros(0, int)
    penalty_scales = np.zeros((len(scales), len(working.redundant)))
    penalty_scales[:, reported] = scales
    if system is not None and null is not None and working.redundant[reported].any():
        move = null[reported]
        system = resolve(statement.constraints, sample.terms, sample.encoder, move)
        caught = caught if system is None else system.undetermined(move)
    _report_redundant(working, reported, sample, caught)
    settings = {name: float(value) for name, value in loss.settings.items()}
    offset = sample.offset
    if eta_shape:
        offset = side_by_side([offset, *[np.zeros(n)] * (len(sample.blocks) - 1)])
    return Specification(
        sample=replace(sample, blocks=()),
        formula=str(statement.X) if isinstance(statement.X, str) else None,
        further=further_formulas(loss, statement.predictors),
        columns=RowOptions(*map(_column_name, statement.options)),
        working=working,
        problem=Problem(working.design, y, offset, weights, counts, total, settings, kernel),
        mean=mean,
        system=system,
        weight_scale=weight_scale,
        penalty_scales=penalty_scales,
        priors=prior_terms(encoder, reported.start + encoder.intercept),
        reported=reported,
        coded=laid.coded,
        centred=laid.centred,
        absorbed=sample.X.absorbed,
        null=null,
    )


def _penalty_scales(sample: Sample, loss: Loss, penalty: Penalty, shares: np.ndarray) -> np.ndarray:
    """As in `Specification`, for the reported terms."""
    scales = np.zeros((len(penalty.parts), sample.encoder.intercept + len(sample.encoder.names)))
    for scale, part in zip(scales, penalty.parts):
        if part.shrinks or part.terms:
            scale[:] = terms_under(part, sample.encoder)
        if part.standardize:
            scale *= by_term(sample, loss, lambda block: column_spreads(block.X, shares))
    return scales


def _column_name(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) and len(value) <= 2
    if is_pair and all(isinstance(item, str) for item in value):
        return list(value)
    return value if value is None or isinstance(value, str) else True


def _report_redundant(
    working: WorkingDesign, reported: slice, sample: Sample, caught: np.ndarray
) -> None:
    """`caught` has the terms that leave a constraint undetermined."""
    redundant, entangled = working.redundant[reported], working.entangled[reported]
    if not redundant.any():
        return
    beside = " or the absorbed effects" if sample.X.absorbed else ""
    if redundant.all():
        problem = "collinear with the absorbed effects" if beside else "zero"
        raise DataError(f"Every column of the model is {problem}.")
    names = np.array(sample.terms)
    if len(caught):
        raise ConstraintError(
            f"The constraints involve {listing(names[caught])}, but the terms "
            f"{listing(names[entangled])} are collinear or constant, so their coefficients "
            "are not determined. Leave one of them out, or add a ridge penalty."
        )
    stated = np.isin(np.arange(len(names)), sample.blocks[0].baselines)
    if len(sample.blocks) == 1 and not (redundant & ~stated).any():
        return
    warn(
        f"These terms are constant or collinear with earlier ones{beside}, and get NaN: "
        f"{listing(names[redundant], 30)}. A ridge penalty would fit them all."
    )
