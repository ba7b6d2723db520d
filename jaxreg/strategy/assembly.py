"""Assembles a structured design from numeric columns and factor codes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from jaxreg.data.matrix import Coded, ModelMatrix
from jaxreg.linalg.blocks import evenly
from jaxreg.linalg.columns import Codes, Numbers, Sparse
from jaxreg.linalg.coordinates import Coordinates
from jaxreg.linalg.matrices import Matrix, dense, indicators
from jaxreg.linalg.structured import Part, Structured
from jaxreg.strategy.conditioning import WorkingDesign, condition
from jaxreg.strategy.sizes import typical_row

MAX_JOINT_LEVELS = 256
"""Small factors share one code up to this size, so that eight of them take four lookups."""
MIN_LEVELS = 64
"""A factor with fewer levels is cheaper as part of a joint code than eliminated."""
DENSE_CODING = 256
"""Up to this many columns, a dense product costs less than a call to a sparse one."""


class Layout(NamedTuple):
    """What is known of each term before the design is made. The intercept counts as a term."""

    intercept: bool
    kept: np.ndarray
    in_border: np.ndarray
    """Whether it must be, since a relation involves it or the solver knows no levels."""
    penalized: np.ndarray
    ridge: np.ndarray | None
    """For a penalised fit, the root of its ridge strength."""


class Elimination(NamedTuple):
    """The levels of one coded term that become the diagonal block."""

    part: Coded
    levels: np.ndarray
    terms: np.ndarray
    """The term of each."""


def find_elimination(matrix: ModelMatrix, layout: Layout) -> Elimination | None:
    """Of the factor that has the most, the levels whose column is their own indicator."""
    found = []
    for part in matrix.coded:
        coding = part.coding
        if part.values is None and coding.shape[0] >= MIN_LEVELS:
            alone = np.flatnonzero(np.diff(coding.indptr) == 1)
            columns, entries = (x[coding.indptr[alone]] for x in (coding.indices, coding.data))
            own = np.bincount(coding.indices, minlength=matrix.width)[columns] == 1
            terms = columns + layout.intercept
            usable = own & (entries == 1) & layout.kept[terms] & ~layout.in_border[terms]
            found.append(Elimination(part, alone[usable], terms[usable]))
    best = max(found, key=lambda each: len(each.terms), default=None)
    return best if best is not None and len(best.terms) >= MIN_LEVELS - 1 else None


def assemble(
    matrix: ModelMatrix, layout: Layout, shares: np.ndarray, rounding: np.ndarray
) -> WorkingDesign:
    """The working design. Only dependence among the dense columns is found here.

    The working coefficients are: the intercept, the numeric columns, the coded columns that stay
    in the border, and the levels. Two changes make them well conditioned. Each factor is taken
    less its commonest level. And if nothing ties the intercept to the baseline of the eliminated
    factor, each level has its whole effect, and the baseline is a level in the intercept's place.
    """
    n, n_terms, intercept = len(matrix), len(layout.kept), int(layout.intercept)
    elimination = find_elimination(matrix, layout)
    numeric = _numeric_block(matrix, layout, shares, rounding)
    coded = layout.kept.copy()
    coded[:intercept] = coded[matrix.positions + intercept] = False
    level_terms = np.zeros(0, int) if elimination is None else elimination.terms
    coded[level_terms] = False
    coded_terms = np.flatnonzero(coded)
    is_tied = layout.in_border[0] or layout.penalized[level_terms].any()
    whole_effects = bool(elimination and intercept and not is_tied)

    first_numeric = intercept - whole_effects
    first_coded = first_numeric + numeric.basis.shape[1]
    n_border = first_coded + len(coded_terms)
    n_coef = n_border + len(level_terms) + whole_effects

    def placed(rows: np.ndarray | list[int], first: int, shape: tuple[int, int]) -> csr_array:
        """Ones in these rows, in the columns from `first` on."""
        return csr_array((np.ones(len(rows)), (rows, first + np.arange(len(rows)))), shape)

    to_border = placed(coded_terms - intercept, first_coded, (matrix.width, n_border))
    parts, centre = [], np.zeros(n_border)
    for part in matrix.coded:
        codes, coding = part.codes, part.coding @ to_border
        if elimination is not None and part is elimination.part:
            codes, coding = _without_empty_levels(codes, coding)
        if not coding.nnz:
            continue
        coding = small_as_dense(coding)
        if intercept and part.values is None:
            row = coding[[np.bincount(codes[evenly(n)]).argmax()]]
            coding, centre = coding - row[np.zeros(coding.shape[0], int)], centre + dense(row)[0]
        parts.append(Part(Codes(codes, part.values, coding.shape[0]), coding))
    k, width = numeric.basis.shape[1], numeric.columns.width
    if first_numeric and width == k:
        parts.append(Part(Codes(np.zeros(n, np.uint8), None, 1), np.eye(1, n_border)))
    numbers = placed(np.arange(width), first_coded - width, (width, n_border))
    parts = _merged(parts, n, n_coef - n_border) + [
        Part(numeric.columns, small_as_dense(numbers))
    ] * bool(k)

    basis = placed(coded_terms, first_coded, (n_terms, n_coef))
    basis += placed(level_terms, n_border, (n_terms, n_coef))
    basis += numeric.basis @ placed(np.arange(k), first_numeric, (k, n_coef))
    constant = levels = None
    if intercept:
        constant = np.zeros(n_coef)
        constant[slice(n_border, None) if whole_effects else 0] = 1
        own = np.r_[-centre, np.zeros(n_coef - n_border)]
        own[-1 if whole_effects else 0] = 1
        basis += placed([0], 0, (n_terms, 1)) @ csr_array(own[None])
    if elimination is not None:
        slots = np.full(elimination.part.coding.shape[0], len(level_terms), np.int32)
        slots[elimination.levels] = np.arange(len(level_terms))
        levels = Codes(slots.take(elimination.part.codes), None, n_coef - n_border + 1)
    if whole_effects:
        baseline = np.full(len(level_terms), n_coef - 1)
        basis -= csr_array((np.ones(len(baseline)), (level_terms, baseline)), basis.shape)
    design = Structured(tuple(parts), levels, (n, n_coef))
    redundant = ~layout.kept | numeric.redundant
    coordinates = Coordinates.linear(basis)
    return WorkingDesign(
        design, coordinates, redundant, numeric.entangled, constant, numeric.centred
    )


class _NumericBlock(NamedTuple):
    columns: Numbers | Sparse
    """Sparse columns meet no others in a design, so they start with any intercept."""
    basis: csr_array
    """Shape (terms, its columns)."""
    redundant: np.ndarray
    entangled: np.ndarray
    centred: Matrix


def _numeric_block(
    matrix: ModelMatrix, layout: Layout, shares: np.ndarray, rounding: np.ndarray
) -> _NumericBlock:
    n_terms, intercept = len(layout.kept), int(layout.intercept)
    kept = layout.kept[matrix.positions + intercept]
    positions = matrix.positions[kept]
    given = matrix.numeric if kept.all() else matrix.numeric[:, kept]
    redundant, entangled = np.zeros((2, n_terms), bool)
    if not len(positions):
        none = np.zeros((len(matrix), 0))
        return _NumericBlock(Numbers(none), csr_array((n_terms, 0)), redundant, entangled, none)
    if scipy.sparse.issparse(given):
        basis = indicators(positions + intercept, n_terms).T.tocsr()
        ones = indicators(np.zeros(len(matrix), np.int32), 1)[:, :intercept]
        if intercept and (centre := csr_array(typical_row(ModelMatrix.of(given))[None])).nnz:
            given, basis = given - ones @ centre, basis - indicators(np.r_[0], n_terms).T @ centre
        own = Sparse(scipy.sparse.hstack([ones, given], "csr"))
        return _NumericBlock(own, basis, redundant, entangled, own.X)
    terms = np.r_[np.arange(intercept), positions + intercept]
    ridge, held = None if layout.ridge is None else layout.ridge[terms], layout.penalized[terms]
    found = condition(given, layout.intercept, shares, rounding[positions], ridge, None, "F", held)
    redundant[terms], entangled[terms] = found.redundant, found.entangled
    basis = indicators(terms, n_terms).T @ csr_array(found.coordinates.basis[:, intercept:])
    X = found.design.matrix()
    numbers = np.asfortranarray(X[:, intercept:])
    centred = numbers if found.centred is X else found.centred
    return _NumericBlock(Numbers(numbers), basis, redundant, entangled, centred)


def small_as_dense(coding: csr_array) -> Matrix:
    return coding.toarray() if coding.shape[1] <= DENSE_CODING else coding


def _without_empty_levels(codes: np.ndarray, coding: csr_array) -> tuple[np.ndarray, csr_array]:
    """The same columns, with one code for all the levels that have no entry."""
    filled = np.flatnonzero(np.diff(coding.indptr))
    if not len(filled):
        return codes, coding
    renumbered = np.zeros(coding.shape[0], np.int32)
    renumbered[filled] = 1 + np.arange(len(filled))
    empty = csr_array((1, coding.shape[1]))
    return renumbered.take(codes), scipy.sparse.vstack([empty, coding[filled]], format="csr")


def _merged(parts: list[Part], n_rows: int, n_levels: int) -> list[Part]:
    """The parts, with small factors packed into joint codes, the largest first."""
    # A Gram matrix takes a table for each pair of parts, which should be smaller than the rows.
    most = min(MAX_JOINT_LEVELS, n_rows // max(n_levels, int(n_rows**0.5)))
    packed: list[Part] = []
    for part in sorted(parts, key=lambda part: -part.columns.width):
        for i, other in enumerate(packed):
            first, second = other.columns, part.columns
            size = first.width * second.width
            if first.values is None and second.values is None and size <= max(most, first.width):
                outer, inner = np.divmod(np.arange(size), second.width)
                joint = first.codes
                if second.width > 1:
                    joint = first.codes.astype(np.uint8) * np.uint8(second.width % 256)
                    joint += second.codes.astype(np.uint8, copy=False)
                packed[i] = Part(Codes(joint, None, size), other.coding[outer] + part.coding[inner])
                break
        else:
            packed.append(part)
    return [
        replace(x, columns=replace(x.columns, codes=x.columns.codes.astype(np.int32)))
        for x in packed
    ]
