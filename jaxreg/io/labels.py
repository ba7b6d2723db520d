"""A column of text as its distinct values and a code for each row, so that it is hashed once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def blanked(text: pa.Array, spellings: tuple[str, ...]) -> pa.Array:
    """The text with a gap for each of the spellings, which are in lower case."""
    return pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(spellings, text.type)), None, text)


class Labels(NamedTuple):
    levels: pa.Array
    codes: np.ndarray
    """Each row's position in `levels`, or -1 for a gap."""

    @classmethod
    def of(cls, text: pa.Array) -> "Labels":
        encoded = text.dictionary_encode()
        return cls(encoded.dictionary, encoded.indices.fill_null(-1).to_numpy())

    def by_row(self, by_level: np.ndarray, gap: object) -> np.ndarray:
        """Each row's value, given that of each level and that of a gap."""
        return np.append(by_level, np.array([gap], by_level.dtype))[self.codes]

    def first_row(self, chosen: np.ndarray, index: pd.Index) -> str:
        """Where the first of the chosen levels is, as a message starts."""
        position = int(np.argmax(self.by_row(chosen, False)))
        return f"row {index[position]}: {self.levels[self.codes[position]].as_py()!r}"

    def tidied(self, gaps: tuple[str, ...]) -> "Labels":
        """Trimmed, with one spelling of each accent, and with the words in `gaps` as gaps."""
        text = pc.utf8_normalize(pc.utf8_trim_whitespace(self.levels), "NFC")
        text = blanked(text, gaps)
        if text.equals(self.levels):
            return self
        merged = Labels.of(text)
        return Labels(merged.levels, self.by_row(merged.codes, -1))

    def as_factor(self, index: pd.Index, *, sort: bool = True, ordered: bool = False) -> pd.Series:
        levels, codes = self
        if sort:
            order = pc.array_sort_indices(levels).to_numpy()
            levels, codes = levels.take(order), self.by_row(np.argsort(order).astype(np.int32), -1)
        factor = pd.Categorical.from_codes(codes, levels.to_pandas(), ordered, validate=False)
        return pd.Series(factor, index)

    def look_alikes(self, index: pd.Index) -> str:
        """What is wrong if two labels differ only as a typist's slips do: "Low", "low", "low."."""
        folded = Labels.of(
            pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(self.levels, "NFKC")), ".")
        )
        if len(folded.levels) == len(self.levels):
            return ""
        repeats = pd.Series(folded.codes).duplicated().to_numpy()
        second = int(np.argmax(repeats))
        first = self.levels[int(np.argmax(folded.codes == folded.codes[second]))].as_py()
        return (
            f"{self.first_row(np.arange(len(repeats)) == second, index)} looks like {first!r}. "
            "Spell them alike, or write C(...) in the formula to keep them apart."
        )
