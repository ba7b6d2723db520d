"""The design of a fit's rows again, with its terms learnt from only some of them, as in a fold."""

from dataclasses import replace

import numpy as np

from jaxreg.data.encoders import Encoder
from jaxreg.data.formula.encoder import Formula
from jaxreg.data.formula.learning import Learner
from jaxreg.data.matrix import ModelMatrix
from jaxreg.data.source import Source

RELEARNT = {"cut", "impute", "is_missing", "lump", "winsor"}
"""The terms that are worth a design for each fold. The others only shift or scale a basis."""


def must_relearn(encoder: Encoder) -> bool:
    expressions = encoder.side.expressions if isinstance(encoder, Formula) else ()
    return any(RELEARNT.intersection(x.names("library")) for x in expressions)


def relearnt(
    formula: Formula, source: Source, used: np.ndarray, taught: np.ndarray
) -> tuple[Encoder, ModelMatrix]:
    """The encoder and the design of the rows in `used`, by the state of those in `taught`.

    A level that only the other rows have gets a column, as it does with no such terms.
    """
    learner = Learner(formula.side, source, formula.borrowed, taught)
    for call, state in formula.learnt.state.items():
        if call.startswith("cut("):
            learner.learnt.state[call]["missing"] = state["missing"]
    # A reader tells the factors of a finished formula by their having levels.
    finished = replace(learner.reader, learnt=replace(learner.learnt, levels=formula.learnt.levels))
    learner.readings = {x: finished.read(x) for x in formula.side.expressions}
    learner.learnt_from = used
    return learner.finish(used)
