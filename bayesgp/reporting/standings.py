"""The finalists of a search as a report shows them: a table from which the winner follows."""

from collections.abc import Callable

import pandas as pd
from scipy.special import softmax

from bayesgp.reporting.choosing import Holder, ModelChoice, weighty
from bayesgp.reporting.selection.finalists import Final, Finalist
from bayesgp.reporting.selection.recipes import Recipe


def _row(finalist: Finalist, formula: str) -> dict[str, object]:
    recipe, weighed = finalist.recipe, finalist.weighed
    method = weighed.method.evidence_name(weighed.objective.program)
    return {
        "value": weighed.evidence,
        "se": weighed.volume.se,
        "method": f"{method} about the mode of the hyperparameters",
        "integrates": "t and hyperparameters",
        "model": recipe.noise,
        "formula": formula,
        "words": recipe.words,
    }


def _verdict(table: pd.DataFrame, averaged: int) -> str:
    weight = table["weight"].iloc[0]
    first = f"The first has a probability of {'over 99%' if weight > 0.99 else f'{weight:.0%}'}"
    if len(table) == 1:
        return "Only one model was left to fit."
    if not averaged:
        return f"{first}, and predicts alone."
    return f"Several models have weight. {first}, and the report predicts with the average of {averaged + 1} of them."


def of(final: Final, formula: Callable[[Recipe], str], seed: int) -> ModelChoice:
    """With the cheap fits that the average and the inputs' effects need."""
    winner = final.finalists[0]
    named = {
        " ".join([f"{each.recipe.noise}:", formula(each.recipe), *each.recipe.second.values()]): each
        for each in final.finalists
    }
    table = pd.DataFrame.from_dict({name: _row(each, formula(each.recipe)) for name, each in named.items()}, "index")
    table.insert(2, "prior", softmax([each.log_prior for each in named.values()]))
    table.insert(3, "weight", softmax([each.score for each in named.values()]) if len(named) > 1 else 1.0)
    is_count = winner.weighed.bound[2].kind == "count"  # a probability and a density cannot be averaged
    alike = table[[(each.weighed.bound[2].kind == "count") == is_count for each in named.values()]]
    others = {name: named[name].weighed.fit(seed) for name in weighty(alike)}
    inputs = {
        column: Holder(gain, holder is winner, None if holder is None or holder is winner else holder.weighed.fit(seed))
        for column, (gain, holder) in final.support.items()
    }
    inputs |= {column: Holder(None, True) for column in sorted(winner.recipe.columns - inputs.keys())}
    return ModelChoice(table, _verdict(table, len(others)), final.notes, others=others, inputs=inputs)
