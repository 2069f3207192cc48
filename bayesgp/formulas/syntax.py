"""A formula's text as a tree whose nodes know their place in it. The text is data: none of it is ever run.

The operators bind, tightest first: `:`, `* /`, `+ -`, `| ||`, `~`. Wilkinson & Rogers (1973); Bates et al. (2015).
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bayesgp.utilities.errors import FormulaError
from bayesgp.utilities.messages import quoted

PRECEDENCE = {"~": 1, "|": 2, "||": 2, "+": 3, "-": 3, "*": 4, "/": 4, ":": 5}
MAX_DEPTH = 40  # of brackets, well inside Python's limit on recursion
MAX_LENGTH = 20_000  # characters
SHOWN = 100  # characters of the formula that an error repeats

_TOKEN = re.compile(
    r"""(?P<space>\s+)
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<name>(?![0-9])[\w.]+)
    | `(?P<ticked>[^`]+)`
    | (?P<text>'[^']*'|"[^"]*")
    | (?P<symbol>\|\||\*(?!\*)|[-~|+/:(),=\[\]])""",
    re.VERBOSE,
)


class Place(NamedTuple):
    """A stretch of a formula."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def through(self, last: Place) -> Place:
        return Place(self.source, self.start, last.end)

    def error(self, problem: str) -> FormulaError:
        """An error that says where this is, and then repeats the formula with carets under it."""
        first = max(0, self.start - SHOWN // 2) if len(self.source) > SHOWN else 0
        line = "".join(c if c.isprintable() else " " for c in self.source[first : first + SHOWN])
        width = max(1, min(self.end, first + SHOWN) - self.start)
        carets = " " * (self.start - first) + "^" * width
        return FormulaError(f"At character {self.start + 1} of the formula: {problem.strip()}\n  {line}\n  {carets}")


class Token(NamedTuple):
    kind: str  # a group of _TOKEN, or "end"
    value: str
    place: Place


@dataclass(frozen=True)
class Node:
    """A piece of a formula. `value` is a name, a literal's text, the function of a call, or an option's key.

    A "chain" is a run of operands joined by operators of one precedence: `operators[i]` stands before `children[i]`,
    and the first is "" unless it is a sign. So a sum of many terms makes a wide tree, and not a deep one.
    """

    kind: Literal["name", "number", "text", "list", "call", "option", "chain", "bracket"]
    value: str
    place: Place
    children: tuple[Node, ...] = ()
    operators: tuple[str, ...] = ()

    def joins(self, *operators: str) -> bool:
        """Whether this is a chain of these operators."""
        return self.kind == "chain" and self.operators[-1] in operators

    def __str__(self) -> str:
        """As written, with even spacing and without backticks."""
        inside = ", ".join(map(str, self.children))
        match self.kind:
            case "call" | "bracket":
                return f"{self.value}({inside})"
            case "list":
                return f"[{inside}]"
            case "option":
                return f"{self.value}={inside}"
            case "text":
                return repr(self.value)
            case "chain":
                gaps = [each if each in (":", "/", "") else f" {each} " for each in self.operators]
                return "".join(f"{gap}{child}" for gap, child in zip(gaps, self.children)).strip()
        return self.value


def tokenize(source: str) -> list[Token]:
    """The tokens of a formula, closed by one of kind "end"."""
    if len(source) > MAX_LENGTH:
        raise Place(source, MAX_LENGTH, len(source)).error(f"it is longer than {MAX_LENGTH:,} characters.")
    tokens = []
    position = 0
    while position < len(source):
        match = _TOKEN.match(source, position)
        if match is None:
            raise _stray(source, position)
        kind = str(match.lastgroup)
        if kind != "space":
            tokens.append(Token(kind, match[kind], Place(source, position, match.end())))
        position = match.end()
    return [*tokens, Token("end", "", Place(source, position, position + 1))]


def _stray(source: str, position: int) -> FormulaError:
    place = Place(source, position, position + 1)
    if place.text in "^*":
        return place.error(
            "powers (^ and **) are not part of a formula. Write gp(x) for a curve, x:x for a square, or a*b for "
            "two terms with their interaction."
        )
    if place.text in "`'\"":
        return place.error(f"this {place.text} is never closed, or holds nothing.")
    advice = "Put a column's name in backticks if it is not a plain word, as in `body mass`."
    return place.error(f"{quoted(place.text)} has no meaning here. {advice}")


def parse(source: str) -> tuple[Node | None, Node]:
    """The two sides of `~`. The left one is None if it is empty."""
    return _Parser(source).formula()


class _Parser:
    """Precedence climbing over the tokens."""

    def __init__(self, source: str) -> None:
        self.tokens = tokenize(source)
        self.position = 0
        self.depth = 0

    def formula(self) -> tuple[Node | None, Node]:
        left = None if self._at("~") else self._chain()
        self._expect("~", "A formula looks like y ~ x + gp(z) + (1 | group).")
        right = self._chain()
        if self._at("~"):
            raise self._next.place.error("a formula has only one ~.")
        if self._at(")"):
            raise self._next.place.error("this bracket was never opened.")
        if self._next.kind != "end":
            raise self._unexpected("an operator such as +", "Put a name with spaces in backticks, as in `body mass`.")
        return left, right

    @property
    def _next(self) -> Token:
        return self.tokens[self.position]

    def _at(self, *symbols: str) -> bool:
        return self._next.kind == "symbol" and self._next.value in symbols

    def _take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def _unexpected(self, wanted: str, advice: str = "") -> FormulaError:
        found = "the end" if self._next.kind == "end" else quoted(self._next.place.text)
        return self._next.place.error(f"expected {wanted}, and found {found}. {advice}")

    def _expect(self, symbol: str, advice: str = "") -> Token:
        if not self._at(symbol):
            raise self._unexpected(symbol, advice)
        return self._take()

    def _chain(self, level: int = PRECEDENCE["|"]) -> Node:
        """Operands joined by the operators of this precedence, each made of tighter ones."""
        if level > max(PRECEDENCE.values()):
            return self._operand()
        symbols = [symbol for symbol, precedence in PRECEDENCE.items() if precedence == level]
        start = self._next.place
        operators = [self._take().value if "-" in symbols and self._at("+", "-") else ""]
        operands = [self._chain(level + 1)]
        while self._at(*symbols):
            operators.append(self._take().value)
            if operators[-1] == "+" and self._at("-"):  # R's x + -1
                operators[-1] = self._take().value
            operands.append(self._chain(level + 1))
        if operators == [""]:
            return operands[0]
        return Node("chain", "", start.through(operands[-1].place), tuple(operands), tuple(operators))

    def _operand(self) -> Node:
        if self._at("("):
            opening = self._take()
            inside, closing = self._enclosed(opening, ")")
            if len(inside) != 1 or inside[0].kind == "option":
                raise opening.place.through(closing).error("brackets hold one term, or a sum of terms.")
            return Node("bracket", "", opening.place.through(closing), inside)
        if self._at("["):
            opening = self._take()
            inside, closing = self._enclosed(opening, "]")
            return Node("list", "", opening.place.through(closing), inside)
        if self._next.kind in ("symbol", "end"):
            raise self._unexpected("a column or a term")
        token = self._take()
        if token.kind == "number":
            if not math.isfinite(float(token.value)):
                raise token.place.error("this number is too large.")
            return Node("number", token.value, token.place)
        if token.kind == "text":
            return Node("text", token.value[1:-1], token.place)
        if token.kind == "name" and self._at("("):
            inside, closing = self._enclosed(self._take(), ")")
            return Node("call", token.value, token.place.through(closing), inside)
        return Node("name", token.value, token.place)

    def _enclosed(self, opening: Token, closer: str) -> tuple[tuple[Node, ...], Place]:
        """What stands between commas up to the closing bracket, and that bracket's place."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise opening.place.error(f"brackets are nested more than {MAX_DEPTH} deep.")
        items = [] if self._at(closer) else [self._argument()]
        while self._at(","):
            self._take()
            items.append(self._argument())
        if self._next.kind == "end":
            raise opening.place.error("this bracket is never closed.")
        self.depth -= 1
        return tuple(items), self._expect(closer).place

    def _argument(self) -> Node:
        node = self._chain()
        if node.kind != "name" or not self._at("="):
            return node
        self._take()
        value = self._chain()
        return Node("option", node.value, node.place.through(value.place), (value,))
