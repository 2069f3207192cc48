"""What the traced program proves of its likelihood, for every θ. Nothing here is computed."""

import dataclasses
import functools
from typing import Any

import jax
import numpyro.distributions as dist

from bayesgp.likelihoods import SignedNormal
from bayesgp.program import jaxprs, outline
from bayesgp.program.jaxprs import Dependence
from bayesgp.program.likelihood import Likelihood
from bayesgp.program.reader import Program
from bayesgp.program.rewriting import Plan

PIECEWISE_LINEAR = (dist.Laplace, dist.AsymmetricLaplace, dist.AsymmetricLaplaceQuantile)


def _digest(trace: Any, approx: Any) -> jaxprs.Digest:
    return jaxprs.digest(trace, str(jax.tree.structure(approx)))


def _digest_again(program: Program) -> str:
    found, _ = outline.traced(program, outline.key_of(program))
    return _digest(found.trace, found.result.unflatten(found.trace.jaxpr.outvars)["approx"]).text


def _dependence(program: Program) -> dict[int, Dependence]:
    """That of each result of the outline on t, by its variable's identity."""
    split = program.outline.split
    data = outline.data_of(program)
    kinds = {name: Dependence.CONSTANT if name == "model" else Dependence.FREE for name in data}
    given = [kinds[name] for name in sorted(data) for leaf in jax.tree.leaves(data[name]) if hasattr(leaf, "dtype")]
    found = jaxprs.dependence(split.trace.jaxpr, [*given, Dependence.FREE, Dependence.AFFINE])
    return dict(zip(map(id, split.trace.jaxpr.outvars), found))


def prove(program: Program) -> Likelihood:
    """Read the program's outline, and seal its snapshot with it.

    The result holds if the likelihood factorises, and if the constant map from t to its location is the identity.
    `contract` checks both. One random t settles the second, since the map is the same at every θ.
    """
    (split, facts), dependence = program.outline, _dependence(program)
    if program.snapshot.has_code and program.snapshot.retrace is None:
        digest = _digest(split.trace, split.results["approx"])
        program.snapshot.seal(digest, functools.partial(_digest_again, program.as_unproved()))
    depends = {name: dependence[id(variable)] for name, variable in split.results["noise"].items()}
    options, n = program.model.options.items(), len(program.X)
    by_row = [name for name, value in options if getattr(value, "shape", None) == (n,)]

    def reason(failure: str) -> str:
        if failure and by_row:
            remedy = "as error= for known standard errors" if by_row[0] == "noise" else "or read it with bg.column"
            return f"its {by_row[0]} has one value for each training row. Make that a column of X, and name it {remedy}"
        return failure and f"it fails on other rows with y=None ({failure}); take each row's own values from X"

    location = depends.get("loc") == Dependence.AFFINE
    is_plain = facts["plain"] or (location and facts["has_weights"] and depends["weight"] <= Dependence.FREE)
    normal = location and is_plain and not facts["censored"] and facts["class"].log_prob is dist.Normal.log_prob
    fixed_scale = location and depends["scale"] <= Dependence.FREE and program.layout.outputs == 1
    found = Likelihood(
        continuous=facts["continuous"] and facts["class"] is not SignedNormal,
        has_curvature=not issubclass(facts["class"], PIECEWISE_LINEAR),
        location=location,
        normal_location=normal,
        conjugate=normal and fixed_scale,
        piecewise_linear=fixed_scale and facts["class"] in PIECEWISE_LINEAR and not facts["censored"],
        shared_scale=facts["shared_scale"],
        censored=facts["censored"],
        weighted=not facts["plain"],
        support=facts["support"],
        atoms=facts["atoms"],
        has_cdf=not facts["no_cdf"],
        has_moments=not facts["no_moments"],
        no_new_t=reason(facts["no_new_t"]),
        no_new_y=reason(facts["no_new_y"]),
    )
    return found if program.layout.plan is None else _under_plan(found, program.layout.plan)


def _under_plan(found: Likelihood, plan: Plan) -> Likelihood:
    """What is left of a rewritten program's capabilities."""
    no_new_t = found.no_new_t
    if plan.by_row and (others := [name for name in plan.factors if name not in dict(plan.measured).values()]):
        no_new_t = (
            f"a new row's {plan.by_row[0]!r} would have to be inferred from the site {others[0]!r}. Put what that says "
            "into its prior"
        )
    no_new_y = found.no_new_y if plan.has_y else "it has factors alone, and no distribution of y"
    return dataclasses.replace(
        found,
        factorises=not plan.sampled,
        no_rows=plan.obstacle if plan.sampled or plan.factors else "",
        only_sampled=plan.obstacle,
        no_new_t=no_new_t,
        no_new_y=no_new_t or no_new_y,
    )
