"""The functions of a formula, and their arguments."""

import re

from bayesgp.formulas.parts import Autoregression, Known, Part, Smooth, Value, Variable
from bayesgp.formulas.syntax import MAX_LENGTH, Node, Place
from bayesgp.kernels import names as kernel_names
from bayesgp.utilities.errors import FormulaError, InputError
from bayesgp.utilities.messages import listed, nearest_names, quoted

TRANSFORMS = {"log": "log", "sqrt": "sqrt", "factor": "factor", "C": "factor"}
OPTIONS = {
    "gp": ("kernel", "by", "scale", "lengthscale", "amplitude", "name"),
    "periodic": ("period", "decay", "by", "lengthscale", "amplitude", "name"),
    "s": ("by", "amplitude", "name"),
    "ti": ("kernel", "by", "lengthscale", "amplitude", "name"),
    "ar1": ("group", "amplitude", "name"),
    "car": ("name",),
    "offset": (),
}
SCALES = ("shared", "ard", "isotropic", "sphere")
PERIODS = {"year": 365.25, "month": 1.0, "week": 7.0, "day": 1.0}  # in days, but for the month, which is in months
_TRUTHS = {"True": True, "TRUE": True, "true": True, "False": False, "FALSE": False, "false": False}
_FOREIGN = {
    "te t2": "Write gp(x, z, scale='ard') for a surface, or s(x) + s(z) + ti(x, z) to keep the main effects apart.",
    "bs ns cr rcs pspline lo hsgp": "Write s(x) for a spline, gp(x) for a smooth curve, and gp(x, z) for a surface.",
    "poly": "Write s(x) or gp(x) for a curve, or x + x:x for a quadratic.",
    "Surv": (
        "Put the time left of ~, and name the other columns in options, as in "
        "bg.formula('time ~ x', bg.models.cox, event='status'). Add entry='start' for delayed entry."
    ),
    "cbind": "Put the successes left of ~, as in bg.formula('successes ~ x', bg.models.binomial, trials='total').",
    "weights": "Name the column in an option, as in bg.formula('y ~ x', weights='w').",
    "trials": "Name the column in an option, as in bg.formula('y ~ x', bg.models.binomial, trials='total').",
    "cens": "Name the column in an option: censored='code', or event='status' for times to an event.",
    "se": "Name the column in an option, as in bg.formula('y ~ x', error='se').",
    "mi": "Give missing='drop', or fit several imputed tables and join the fits with bg.pool.",
    "frailty cluster": "Write (1 | group) for an effect that a group's rows share.",
    "ar corAR1": "Write ar1(time), or ar1(time, group=subject).",
    "I": "Compute the column in the table. For a curve write gp(x), for a square x:x, and for a product x:z.",
    "as.factor": "Write factor(x).",
    "scale center": "Default priors already follow each column's centre and spread, so write the column itself.",
}


_EQUIVALENTS = {function: advice for functions, advice in _FOREIGN.items() for function in functions.split()}
_CALL = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|([\w.]+)\s*\(""")  # quoted text is passed over


def _no_function(place: Place) -> FormulaError:
    advice = _EQUIVALENTS.get(place.text) or nearest_names(place.text, [*OPTIONS, *TRANSFORMS])
    return place.error(f"a formula has no function {place.text}(). {advice}")


def check_habits(text: str) -> None:
    """Refuse a function of R's packages with its equivalent. That comes first, since its arguments may not parse."""
    for call in _CALL.finditer(text[:MAX_LENGTH]):
        if call[1] in _EQUIVALENTS:
            raise _no_function(Place(text, *call.span(1)))


def variable(node: Node, functions: tuple[str, ...] = tuple(TRANSFORMS)) -> Variable:
    """A column, or one of `functions` of a column."""
    if node.kind == "name":
        if node.place.text == ".":
            raise node.place.error("a dot does not stand for the other columns. Name each of them.")
        return Variable(node.value, "", node.value, node.place)
    if node.kind == "call" and node.value not in TRANSFORMS and node.value not in OPTIONS:
        raise _no_function(node.place._replace(end=node.place.start + len(node.value)))
    if node.kind != "call" or node.value not in functions:
        wanted = " or ".join(["a column", *(f"{function}(column)" for function in functions)])
        advice = " A column's name takes backticks, not quotes." if node.kind == "text" else ""
        raise node.place.error(f"expected {wanted}, and found {quoted(node.place.text)}.{advice}")
    if len(node.children) != 1 or node.children[0].kind != "name":
        raise node.place.error(f"{node.value}() takes one column. Compute anything else in the table.")
    return Variable(node.children[0].value, TRANSFORMS[node.value], str(node), node.place)


def special(node: Node) -> Part:
    """A call of one of the functions in `OPTIONS`."""
    columns = [child for child in node.children if child.kind != "option"]
    if node.value == "ar1" and any(child.joins("|") for child in columns):
        raise node.place.error("write ar1(time, group=subject) for a series in each group.")
    if not columns or (len(columns) > 1 and node.value not in ("gp", "ti")):
        count = "at least one column" if node.value in ("gp", "ti") else "one column"
        advice = _EQUIVALENTS["te"] if node.value == "s" and columns else ""
        raise node.place.error(f"{node.value}() takes {count}, and options by name. {advice}")
    variables = tuple(variable(child, () if node.value == "car" else ("log", "sqrt")) for child in columns)
    if len(set(variables)) < len(variables):
        raise node.place.error(f"{node.value}() names a column twice.")
    given = _options(node)
    by = _by(given.pop("by")) if "by" in given else None
    groups = _groups(given.pop("group")) if "group" in given else ()
    options = {key: _checked(key, value) for key, value in given.items()}
    name = str(options.get("name", f"{node.value}({', '.join(each.name for each in variables)})"))
    if node.value == "offset":
        return Known(variables[0], name, node.place)
    if node.value == "car":
        return Autoregression(variables[0], name, node.place)
    lengths = options.get("lengthscale")
    if isinstance(lengths, tuple) and len(lengths) != len(variables):
        raise given["lengthscale"].place.error(f"give one lengthscale, or one for each of {len(variables)} columns.")
    if options.get("scale") == "sphere" and (len(variables) != 2 or isinstance(lengths, tuple)):
        raise node.place.error("scale='sphere' takes two columns, longitude and latitude, and one lengthscale in km.")
    written = name if "name" in options else str(node)
    return Smooth(node.value, variables, options, by, name, written, node.place, groups)


def _options(node: Node) -> dict[str, Node]:
    known = OPTIONS[node.value]
    found: dict[str, Node] = {}
    for option in (child for child in node.children if child.kind == "option"):
        if option.value not in known:
            advice = nearest_names(option.value, known) if known else ""
            if node.value in ("s", "ti") and option.value in ("k", "bs", "m", "fx", "sp"):
                advice = (
                    "The data set how smooth it is, so it needs no basis. For bs='re' write (1 | g), and for bs='cc' "
                    "periodic(x, period=...)."
                )
            raise option.place.error(f"{node.value}() has no option {quoted(option.value)}. {advice}")
        if option.value in found:
            raise option.place.error(f"{option.value} is given twice.")
        found[option.value] = option.children[0]
    return found


def _by(node: Node) -> Variable:
    return Variable(node.value, "", node.value, node.place) if node.kind == "text" else variable(node)


def _groups(node: Node) -> tuple[Variable, ...]:
    """A column, or a:b of several."""
    return tuple(
        variable(each, ()) if each.kind != "text" else _by(each)
        for each in (node.children if node.joins(":") else [node])
    )


def _literal(node: Node) -> Value | None:
    """A number, some text, true or false, or a list of numbers. None for anything else."""
    if node.kind == "number":
        return float(node.value)
    if node.kind == "text":
        return node.value
    if node.kind == "name":
        return _TRUTHS.get(node.value)
    if node.kind == "list" and node.children and all(child.kind == "number" for child in node.children):
        return tuple(float(child.value) for child in node.children)
    return None


def _checked(key: str, node: Node) -> Value:
    value = _literal(node)
    positive = isinstance(value, float) and value > 0
    rules = {
        "kernel": (isinstance(value, str), "a kernel's name in quotes, such as 'matern32'"),
        "name": (isinstance(value, str) and bool(value.strip()) and value.isprintable(), "some text in quotes"),
        "scale": (value in SCALES, f"one of {listed(SCALES)}"),
        "period": (positive or value in PERIODS, f"a positive number, or one of {listed(PERIODS)}"),
        "decay": (positive or isinstance(value, bool), "True, False or a positive length"),
        "amplitude": (positive, "a positive number"),
        "lengthscale": (positive or (isinstance(value, tuple) and min(value) > 0), "a positive number, or a list"),
    }
    valid, wanted = rules[key]
    if value is None or not valid:
        advice = " Give a prior in priors=." if node.kind == "call" else ""
        raise node.place.error(f"{key} must be {wanted}, and is {quoted(node.place.text)}.{advice}")
    if key == "kernel":
        try:
            kernel_names.parse(str(value))
        except InputError as error:
            raise node.place.error(str(error)) from None
    return value
