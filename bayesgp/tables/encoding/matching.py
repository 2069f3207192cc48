"""Which of a fit's levels a cell means, however a spreadsheet or another dtype has respelt it.

Python and the command line both match levels here.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from bayesgp.tables.encoding.cells import ISO_DATE, text
from bayesgp.tables.encoding.spelling import TRUTH, key, number, tidy
from bayesgp.utilities.messages import listed, quoted, refuse

UNSEEN = "has a category that the fit did not see"


def meaning(word: str) -> Hashable:
    """What all spellings of a level share: 003, 3.0 and " 3" are 3, TRUE is 1, and a date is its moment."""
    bare = text(tidy(word))
    if whole := re.fullmatch(r"([+-]?[0-9]{1,100})(\.0*)?", bare):
        return int(whole[1])  # a float would merge long ids
    if key(bare) in TRUTH:
        return TRUTH[key(bare)]
    if re.fullmatch(ISO_DATE, bare) and pd.notna(moment := pd.to_datetime(bare, format="ISO8601", errors="coerce")):
        return moment
    value = number(bare, ".")
    return value if value is not None and np.isfinite(value) else bare


def _single(value: Hashable) -> float | None:
    """A fraction as float32 holds it. Whole numbers are ids, whose neighbours must stay apart."""
    is_fraction = isinstance(value, float) and not value.is_integer() and abs(value) > 1e-37
    return float(np.float32(value)) if is_fraction else None  # type: ignore[arg-type]


class Levels:
    """The levels that a fit knows, as text."""

    def __init__(self, known: Sequence[str], fold_case: bool = False) -> None:
        self.known = known
        self.fold_case = fold_case

    def candidates(self, words: Iterable[str]) -> dict[str, list[str]]:
        """For each word, the known levels that it may mean: itself, or else those with its meaning."""
        exact = set(self.known)
        found = {word: [word] for word in words}
        if not (respelt := [word for word in found if word not in exact]):
            return found
        by_meaning = defaultdict(list)
        by_single = defaultdict[float | None, list](list)
        for level in self.known:
            value = self._meaning(level)
            by_meaning[value].append(level)
            if (single := _single(value)) is not None:
                by_single[single].append((value, level))
        for word in respelt:
            value = self._meaning(word)
            single = _single(value)
            rounded = [level for own, level in by_single.get(single, []) if single in (own, value)]
            found[word] = by_meaning.get(value, rounded)
        return found

    def _meaning(self, word: str) -> Hashable:
        value = meaning(word)
        return value.casefold() if self.fold_case and isinstance(value, str) else value

    def match(self, cells: pd.Series, takes_new: bool = False, remedy: str = "") -> np.ndarray:
        """Each cell as the fit spells it, shape (n,). A new level keeps its own text.

        A cell is refused if it could be several levels, or if it is new and the column `takes_new` no levels. A new
        level that differs from a known one only in case is more likely a slip than a new member, so it is refused
        with the `remedy`, unless case already tells some of the known levels apart.
        """
        words = pd.Series([text(cell) for cell in cells.tolist()], dtype=object)
        found = self.candidates(words.unique())
        if unclear := [word for word, levels in found.items() if len(levels) > 1]:
            advice = f"{quoted(unclear[0])} could be any of {listed(found[unclear[0]])}. Spell it as the fit did."
            refuse(cells, words.isin(unclear), "has a level that is ambiguous", advice)
        if new := [word for word, levels in found.items() if not levels]:
            by_key = {key(level): level for level in self.known}
            slips = [word for word in new if key(word) in by_key]
            if slips and not (takes_new and len(by_key) < len(self.known)):
                advice = f"Did you mean {quoted(by_key[key(slips[0])])}? "
                advice += remedy or "Spell it as the fit did, or give a new level a name of its own."
                refuse(cells, words.isin(slips), UNSEEN, advice)
            if not takes_new:
                refuse(cells, words.isin(new), UNSEEN, f"It saw {listed(self.known)}.")
        return words.map({word: levels[0] if levels else word for word, levels in found.items()}).to_numpy(object)

    def positions(self, cells: pd.Series) -> np.ndarray:
        """Each cell's place among the levels, none of which may be new."""
        return pd.Index(self.known).get_indexer(self.match(cells))


def snapped(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Numbers, with each that is one of these levels in another precision set to that level."""
    distinct, places = np.unique(values, return_inverse=True)
    found = Levels([text(level) for level in levels]).candidates(map(text, distinct.tolist()))
    return np.array([float(known[0] if len(known) == 1 else word) for word, known in found.items()])[places]
