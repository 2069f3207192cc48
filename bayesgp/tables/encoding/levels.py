"""Signs that the levels of a text column are not the categories that the user meant."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from bayesgp.utilities.messages import listed, quoted, warn

_QUANTITY = re.compile(r"^\W*\d|\d[.,:/]\d")  # <3, 5 mg, 09:30, 14/03/2024 and pH 7.1, but not site 3
_DECORATION = re.compile(r"""[\s.,;:!?'"‘’“”*_()\u0300-\u036f]|(?<=\w)-(?=\w)""")  # not the signs of A+ and A-
_COMMON = 5  # rows of a level beside which a single row that is spelt much like it is a likely slip


def quantities(levels: Sequence[str]) -> list[str]:
    """The levels that read as amounts or times, if two do, or half of them."""
    found = [level for level in levels if _QUANTITY.search(level)]
    return found if len(found) >= min(2, len(levels) / 2) else []


def warn_of_quantities(name: str, levels: Sequence[str], remedy: str) -> None:
    """Warn of levels that read as amounts or times. `remedy` declares a category."""
    if found := quantities(levels):
        warn(
            f"Column {quoted(name)} is read as {len(levels):,} categories, without order or distance, but holds "
            f"{listed(found, 3)}. If it is a quantity or a time, write bare numbers, or dates such as 2024-01-31. "
            f"If not, {remedy}."
        )


def warn_of_misspellings(name: str, cells: Iterable[str], remedy: str) -> None:
    """Warn of a level that seems to be another one, spelt differently. `remedy` declares a category."""
    counts = Counter(cells)
    letters = {level: _letters(level) for level, _ in counts.most_common()}
    commoner: list[str] = []
    for level in letters:
        for usual in commoner:
            is_stray = counts[level] == 1 and counts[usual] >= _COMMON
            if letters[level] == letters[usual] or (is_stray and _alike(letters[level], letters[usual])):
                warn(
                    f"Column {quoted(name)} has {quoted(level)} beside {quoted(usual)}, and they are read as different "
                    f"categories. If they mean the same, spell them alike. If not, {remedy}."
                )
                return
        commoner.append(level)


def _letters(level: str) -> str:
    """The level without case, accents, spaces and punctuation. A level with nothing else is kept whole."""
    return _DECORATION.sub("", unicodedata.normalize("NFKD", level.casefold())) or level


def _alike(first: str, second: str) -> bool:
    """Whether two words have the same digits, and four fifths of their letters in common, in any order."""
    if re.findall(r"\d", first) != re.findall(r"\d", second):
        return False
    return difflib.SequenceMatcher(None, first, second).quick_ratio() >= 0.8
