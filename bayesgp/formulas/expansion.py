"""From a formula's tree to its list of parts, by R's algebra of terms. Chambers & Hastie (1992), chapter 2."""

import dataclasses
import functools
from collections import Counter
from typing import NamedTuple

from bayesgp.formulas import calls
from bayesgp.formulas.parts import GroupEffects, Interaction, Part, Predictor, Smooth, Variable
from bayesgp.formulas.syntax import Node, Place, parse
from bayesgp.utilities.messages import quoted

MAX_PARTS = 1000  # a*b*c*... doubles them with each factor


class _Sum(NamedTuple):
    parts: list[Part]
    intercept: bool | None = None  # None where the text does not say


def read(text: str) -> tuple[Variable, Predictor]:
    """The response and the predictor of a whole formula."""
    calls.check_habits(text)
    left, right = parse(text)
    if left is None:
        raise Place(text, 0, 1).error("the left of ~ must name the column to model, as in y ~ x.")
    return calls.variable(left, ("log", "sqrt")), _predictor(right)


def read_one_sided(text: str) -> Predictor:
    """The predictor of a formula for a second output."""
    calls.check_habits(text)
    left, right = parse(text)
    if left is not None:
        raise left.place.error("the formula of a second output has nothing left of ~, as in '~ gp(x)'.")
    return _predictor(right)


def _predictor(node: Node) -> Predictor:
    found = _expand(node)
    if not found.parts and found.intercept is False:
        raise node.place.error("no term is left.")
    return Predictor(found.intercept is not False, tuple(_named_apart(found.parts)), node.place)


def _named_apart(parts: list[Part]) -> list[Part]:
    """A GP whose short name is taken is named as it was written. Any other clash is a mistake."""
    taken = {"Intercept"}
    plain = {part.name for part in parts if isinstance(part, Smooth) and part.name == part.written}
    named = []
    for part in parts:
        if isinstance(part, Smooth) and part.name in taken | plain:
            part = dataclasses.replace(part, name=part.written)
        if part.name in taken:
            advice = "Give it a name= of its own." if isinstance(part, Smooth) else "Leave it out, or rename a column."
            raise part.place.error(f"there is already a term named {quoted(part.name)}. {advice}")
        taken.add(part.name)
        named.append(part)
    return named


def _expand(node: Node) -> _Sum:
    if node.kind == "number":
        if node.value not in ("0", "1"):
            raise node.place.error("the only numbers among terms are 1 and 0, for an intercept or none.")
        return _Sum([], node.value == "1")
    if node.kind == "bracket":
        (inside,) = node.children
        return _Sum(_grouped(inside)) if inside.joins("|", "||") else _expand(inside)
    if node.joins("|", "||"):
        raise node.place.error("a group term needs brackets around it, as in (1 | group).")
    if node.joins("+", "-"):
        return _added(node)
    if node.kind == "chain":
        return _Sum(list(_multiplied(node)))
    if node.kind == "call" and node.value in calls.OPTIONS:
        return _Sum([calls.special(node)])
    return _Sum([Interaction((calls.variable(node),), node.place)])


def _added(node: Node) -> _Sum:
    parts: list[Part] = []
    intercept = None
    for operator, child in zip(node.operators, node.children):
        found = _expand(child)
        if found.intercept is not None:
            intercept = found.intercept != (operator == "-")
        parts = _less(parts, found.parts) if operator == "-" else _distinct(parts + found.parts, child)
    return _Sum(parts, intercept)


def _less(parts: list[Part], removed: list[Part]) -> list[Part]:
    for part in removed:
        key = part.key if isinstance(part, Interaction) else None
        kept = [each for each in parts if not (isinstance(each, Interaction) and each.key == key)]
        if len(kept) == len(parts):
            raise part.place.error(f"- removes coefficients written before it, and {quoted(part.name)} is not one.")
        parts = kept
    return parts


def _distinct(parts: list, node: Node) -> list:
    """Without repeats of an interaction, as in R."""
    first: dict[object, Part] = {}
    for part in parts:
        first.setdefault(part.key if isinstance(part, Interaction) else id(part), part)
    _check_count(len(first), node)
    return list(first.values())


def _check_count(count: int, node: Node) -> None:
    if count > MAX_PARTS:
        raise node.place.error(f"this makes more than {MAX_PARTS:,} terms.")


def _interactions(node: Node) -> list[Interaction]:
    found = _expand(node)
    plain = [part for part in found.parts if isinstance(part, Interaction)]
    if found.intercept is not None or len(plain) < len(found.parts) or not plain:
        raise node.place.error(
            "only columns can be joined by :, * and /. For a curve that differs with g, write gp(x, by=g) or "
            "(gp(x) | g)."
        )
    return plain


def _multiplied(node: Node) -> list[Interaction]:
    """a:b is the product alone, a*b is a + b + a:b, and a/b is a + a:b.

    A variable counts once in a product, so that (a + b):(a + b) has no square. Only one that stands bare on both sides
    of a colon, as in x:x, is a power.
    """
    left = _interactions(node.children[0])
    is_literal = len(left) == 1
    for operator, child in zip(node.operators[1:], node.children[1:]):
        right = _interactions(child)
        _check_count(len(left) * len(right), node)
        outer = [each.variables for each in left]
        if operator == "/":
            outer = [functools.reduce(_union, outer)]
        is_literal = is_literal and operator == ":" and len(right) == 1
        pairs = [(variables, each.variables) for variables in outer for each in right]
        products = [Interaction(a + b if is_literal else _union(a, b), node.place) for a, b in pairs]
        kept = {":": [], "*": left + right, "/": left}[operator]
        left = _distinct(kept + products, node)
    return sorted(left, key=lambda each: len(each.variables))


def _union(first: tuple[Variable, ...], second: tuple[Variable, ...]) -> tuple[Variable, ...]:
    """Each variable to the higher of its two powers."""
    return first + tuple((Counter(second) - Counter(first)).elements())


def _grouped(node: Node) -> list[Part]:
    """The parts of `(left | groups)`."""
    if len(node.children) != 2:
        raise node.place.error("a group term has one | in it.")
    left, right = node.children
    bar = node.operators[1]
    found = _expand(left)
    slopes = tuple(part for part in found.parts if isinstance(part, Interaction))
    curves = [part for part in found.parts if isinstance(part, Smooth) and not part.groups]
    if len(slopes) + len(curves) < len(found.parts):
        raise left.place.error("left of | there may be only 1, columns, and curves such as gp() and s().")
    intercept = bool(slopes) if found.intercept is None else found.intercept
    if not (intercept or slopes or curves):
        raise left.place.error("no term is left of |.")
    effects = str(left)
    if curves:
        effects = " + ".join(["1" if intercept else "0", *(slope.name for slope in slopes)])

    parts: list[Part] = []
    for grouping in _groupings(right):
        groups = grouping.variables
        label = ":".join(group.column for group in groups)
        if intercept or slopes:
            parts.append(GroupEffects(intercept, slopes, groups, bar == "|", f"{effects} {bar} {label}", node.place))
        for curve in curves:
            suffix = "" if "name" in curve.options else f" | {label}"
            parts.append(
                dataclasses.replace(curve, groups=groups, name=curve.name + suffix, written=curve.written + suffix)
            )
    return parts


def _groupings(node: Node) -> list[Interaction]:
    found = _expand(node)
    plain = [part for part in found.parts if isinstance(part, Interaction)]
    functions = {variable.function for part in plain for variable in part.variables}
    if found.intercept is not None or not plain or len(plain) < len(found.parts) or functions - {"", "factor"}:
        raise node.place.error("right of | there must be a grouping column, or a/b or a:b of such columns.")
    return plain
