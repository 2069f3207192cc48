"""The text of a formula: what it means, where it is wrong, and that it is never run."""

import builtins
import random

import pandas as pd
import pytest

import bayesgp as bg
from bayesgp.formulas import expansion, settle
from bayesgp.utilities.errors import FormulaError


def names(text):
    _, predictor = expansion.read(f"y ~ {text}")
    return ["Intercept"] * predictor.intercept + [part.name for part in predictor.parts]


@pytest.mark.parametrize(
    "text, expected",
    [  # the coefficients are those of R's terms()
        ("a*b", "Intercept; a; b; a:b"),
        ("a*b*c - a:b:c", "Intercept; a; b; c; a:b; a:c; b:c"),
        ("a + b:c*d", "Intercept; a; d; b:c; b:c:d"),
        ("(a + b):c", "Intercept; a:c; b:c"),
        ("(a + b)*(a + b)", "Intercept; a; b; a:b"),
        ("a/b/c", "Intercept; a; a:b; a:b:c"),
        ("a:b + b:a + a + a", "Intercept; a:b; a"),
        ("0 + a", "a"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("a + -1", "a"),
        ("1", "Intercept"),
        ("log( a )+sqrt(b) + C(c) + factor(d)", "Intercept; log(a); sqrt(b); C(c); factor(d)"),
        ("prop.ag + `body mass` + größe", "Intercept; prop.ag; body mass; größe"),
        ("gp(a,b, kernel='matern32') + periodic(t, period=7)", "Intercept; gp(a, b); periodic(t)"),
        ("gp(a, by=g) + gp(a)", "Intercept; gp(a, by=g); gp(a)"),
        ("gp(a, name='growth') + offset(log(e)) + car(r)", "Intercept; growth; offset(log(e)); car(r)"),
        ("(1|g) + (1+x|h) + (1 + x||k)", "Intercept; 1 | g; 1 + x | h; 1 + x || k"),
        ("(1 | a/b)", "Intercept; 1 | a; 1 | a:b"),
        ("(gp(x) | g)", "Intercept; gp(x) | g"),
        ("(1 + gp(x) | g)", "Intercept; 1 | g; gp(x) | g"),
    ],
)
def test_terms(text, expected):
    assert names(text) == expected.split("; ")


@pytest.mark.parametrize(
    "text, marked, words",
    [
        ("y ~ x + gpp(z)", "gpp", "Did you mean 'gp'"),
        ("y ~ poly(x, 2)", "poly", "s(x)"),
        ("y ~ poly(x, 2)", "poly", "gp(x)"),
        ("y ~ I(x)", "I", "Compute the column"),
        ("y ~ x^2", "^", "x:x"),
        ("y ~ x**2", "*", "x:x"),
        ("y ~ gp(x, kernal='rbf')", "kernal='rbf'", "Did you mean 'kernel'"),
        ("y ~ gp(x, kernel='matern')", "'matern'", "Did you mean"),
        ("y ~ gp(x, lengthscale=-1)", "-1", "positive"),
        ("y ~ gp(x, amplitude=Normal(0, 1))", "Normal(0, 1)", "priors="),
        ("y ~ periodic(x, period='moon')", "'moon'", "'year'"),
        ("y ~ (1 | g", "(", "never closed"),
        ("y ~ x)", ")", "never opened"),
        ("y ~ 1 | g", "1 | g", "brackets"),
        ("y ~ x +", "", "the end"),
        ("y ~ body mass", "mass", "backticks"),
        ("y ~ x ~ z", "~", "only one"),
        ("y ~ 2 + x", "2", "1 and 0"),
        ("y ~ log(x + 1)", "log(x + 1)", "one column"),
        ("y ~ gp(x):g", "gp(x)", "by=g"),
        ("y ~ gp(x) + gp(x)", "gp(x)", "name="),
        ("y ~ x - z", "z", "removes"),
        ("y ~ .", ".", "Name each"),
        ("y ~ x + y", "y", "response"),
        ("y ~ car(r)", "car(r)", "graphs="),
        ("exp(y) ~ x", "exp", "no function"),
        ("y ~ 0", "0", "no term"),
    ],
)
def test_an_error_points_at_its_place(text, marked, words):
    with pytest.raises(bg.InputError) as caught:
        bg.formula(text)
    message, line, carets = str(caught.value).splitlines()
    start = carets.index("^")
    assert line == f"  {text}" and line[start : len(carets)] == marked
    assert message.startswith(f"At character {start - 1} ") and words in message


def test_a_formula_is_never_run(tmp_path, monkeypatch):
    witness = tmp_path / "ran"
    code = [f"open('{witness}', 'w')", f"__import__('pathlib').Path('{witness}').touch()"]
    table = pd.DataFrame({"y": [1.0, 2.0, 4.0], "x": [0.0, 1.0, 2.0], code[0]: [1.0, 0.0, 3.0]})
    settle(bg.formula("y ~ gp(x)"), table)  # so that nothing is left to import
    called = []
    with monkeypatch.context() as patch:
        for name in ("eval", "exec", "compile"):
            patch.setattr(builtins, name, lambda *args, **_: called.append(args))
        for each in code:
            for text in ("y ~ {}", "{} ~ x", "y ~ log({})", "y ~ gp(x, lengthscale={})", "y ~ (1 | {})"):
                with pytest.raises(FormulaError):
                    bg.formula(text.format(each))
        model, _ = settle(bg.formula(f'y ~ `{code[0]}` + gp(x, name="{code[1]}")'), table)
    assert model.formula.terms == (("Intercept", *code),)
    assert not called and not witness.exists()


SYMBOLS = "y x z g a.b `x` 0 1 2.5 1e999 ~ + + + - * : / | || ( ( ) ) , = [ ] 'rbf' 'year' \" ` ^ . \\ \0 é ² True"
WORDS = "gp( periodic( car( offset( log( factor( by= name= period= kernel= lengthscale= decay= scale="
PIECES = SYMBOLS.split() + WORDS.split()
VALID = [
    "y ~ x * g + gp( x , z , by= g , lengthscale= [ 1 , 2.5 ] ) + ( 1 + x | g )",
    "log( y ) ~ 0 + factor( z ) : x + periodic( x , period= 2.5 , decay= True ) + ( gp( x ) || g / z )",
    "y ~ offset( log( z ) ) + ( x + g ) * z - 1 + gp( z , kernel= 'rbf' , name= 'year' )",
]


@pytest.mark.thorough
def test_any_text_is_a_model_or_an_input_error():
    rng = random.Random(0)
    table = pd.DataFrame({"y": range(1, 25), "x": [rng.random() for _ in range(24)], "z": [1, 2, 3] * 8})
    table["g"] = ["a", "b"] * 12
    texts = ["y ~ " + "(" * 5000, "y ~ " + "-" * 5000, "y ~ " + "*".join(f"x{j}" for j in range(40)), "", "~"]
    for _ in range(3000):
        words = rng.choice(VALID).split()
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(words) + 1)
            words[start : start + rng.randint(0, 2)] = rng.choices(PIECES, k=rng.randint(0, 2))
        texts.append(rng.choice(["", " "]).join(words))
    accepted = 0
    for text in texts:
        try:
            settle(bg.formula(text), table)
            accepted += 1
        except FormulaError as error:
            assert str(error).endswith("^") and len(str(error).splitlines()) == 3, text
        except bg.InputError as error:
            assert "coefficient" in str(error), text
    assert 100 < accepted < 1500


def test_a_long_sum_needs_no_deep_recursion():
    assert len(names(" + ".join(f"x{j}" for j in range(900)))) == 901
