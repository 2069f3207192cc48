"""A fitted model in plain words."""

from bayesgp.fits import Fit
from bayesgp.kernels import Linear, Periodic
from bayesgp.kernels.coefficients import Offset
from bayesgp.kernels.effects import Effects
from bayesgp.kernels.smooths import Autoregressive, Bends, Centred
from bayesgp.kernels.stationary import Stationary
from bayesgp.prediction.state import FitState
from bayesgp.prediction.terms import NamedTerm, Terms
from bayesgp.reporting.selection.terms import period_in_words
from bayesgp.utilities.errors import UnsupportedError

NOISE = {
    "gaussian": "Rows scatter about that by the same amount everywhere, in a bell curve.",
    "student_t": "Rows scatter about that with occasional outliers.",
    "laplacian": "Rows scatter about that with heavier tails than a bell curve.",
    "huber": "Rows scatter about that in a bell curve with heavy tails.",
    "heteroscedastic": "Rows scatter about that more in some places than in others.",
    "quantile": "That is a quantile of the rows, and not their mean.",
    "lognormal": "Effects multiply, and the scatter grows with the size.",
    "gamma": "Effects multiply, and the scatter grows with the size.",
    "weibull": "Effects stretch or shrink the time, and the risk only rises or only falls as time passes.",
    "loglogistic": "Effects stretch or shrink the time, and the risk may rise at first and then falls.",
    "cox": "Effects multiply the risk of the event, whose course over time is learnt from the data.",
    "tweedie": "It is an amount that is sometimes exactly 0, and effects multiply its mean.",
    "hurdle_gamma": "It is often exactly 0. Where it is not, effects multiply.",
    "hurdle_lognormal": "It is often exactly 0. Where it is not, effects multiply.",
    "hurdle_negative_binomial": "It counts events, and whether there are any has a cause of its own.",
    "ordered_beta": "It is a share, which is sometimes exactly 0 or 1.",
    "beta": "It is a share, and scatters less near 0 and 1.",
    "binomial": "It counts successes in independent trials.",
    "beta_binomial": "It counts successes, and varies more than independent trials would.",
    "poisson": "It counts independent events, and effects multiply their rate.",
    "negative_binomial": "It counts events, and varies more than independent events would.",
    "zero_inflated_poisson": "It counts events, and has more zeros than their rate explains.",
    "zero_inflated_negative_binomial": "It counts events, varies more than chance would, and has extra zeros.",
}
SECOND = {"noise: ": "The amount of scatter follows", "zero: ": "The chance of an extra zero follows"}
MOST_NAMES = 6


def _joined(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _inputs(names: list[str]) -> str:
    return _joined(names) if len(names) <= MOST_NAMES else f"{len(names)} inputs"


def _of_term(state: FitState, term: NamedTerm) -> str:
    groups = list(dict.fromkeys(name for j in term.grouping for name, _ in state.sources(j)))
    order = [column.name for column in state.inputs.columns]
    inputs = _inputs([name for name in order if name in state.columns_of(term) and name not in groups])
    each = f" for each {_joined(groups)}" if groups else ""
    if seasons := [leaf for leaf in term.leaves if isinstance(leaf, Periodic)]:
        is_fixed = f"{seasons[0].name}_period" not in state.program.layout.slices and state.program.model.formula
        kinds = {column.kind for column in state.inputs.columns if column.name in state.columns_of(term) - set(groups)}
        period = ""
        if is_fixed:
            length = period_in_words(float(seasons[0].period), kinds == {"date"})  # type: ignore[arg-type]
            is_monthly = state.inputs.names[seasons[0].columns[0]].endswith("(months)")
            period = f" with a period of {'a month' if is_monthly else length}"
        return f"a pattern in {inputs} that repeats{period}{each}"
    if any(isinstance(leaf, Autoregressive) for leaf in term.leaves):
        return f"a series that wanders along {inputs}{each}"
    if any(isinstance(leaf, Bends) for leaf in term.leaves):
        return f"a curve in {inputs} that goes on straight beyond the data{each}"
    if any(isinstance(leaf, Linear) for leaf in term.leaves) and not groups:
        return f"straight lines in {inputs}, all shrunk towards 0"
    if any(isinstance(leaf, Stationary | Centred) for leaf in term.leaves):
        is_joint = len(state.columns_of(term)) - len(groups) > 1
        return f"a joint curved effect of {inputs}{each}" if is_joint else f"a curve in {inputs}{each}"
    if not groups:
        return f"an effect of {inputs}"
    has_level = not inputs or any(isinstance(leaf, Effects) and leaf.intercept for leaf in term.leaves)
    return _joined(["a level"] * has_level + [f"a slope in {inputs}"] * bool(inputs)) + each


def _of_terms(state: FitState, terms: list[NamedTerm]) -> str:
    single = [term for term in terms if term.weights is not None and len(state.columns_of(term)) == 1]
    by_level = [term for term in single if any(flag for j in term.leaves[0].columns for _, flag in state.sources(j))]
    levels = [name for term in by_level for name in state.columns_of(term)]
    numbers = [term for term in single if not state.columns_of(term) & set(levels)]
    lines = [state.inputs.names[j] for term in numbers for j in term.leaves[0].columns]  # such as "log(age)"
    words = [f"a straight line in {_inputs(lines)}"] * bool(lines) + [f"the levels of {_inputs(levels)}"] * bool(levels)
    others = [term for term in terms if term.name not in {each.name for each in single}]
    return "; ".join(dict.fromkeys(words + [_of_term(state, term) for term in others]))


def of_model(fit: Fit) -> str:
    """A few sentences: what the response follows, and how rows vary about that."""
    state = fit.state
    try:
        terms = [term for term in Terms(state.mixture).by_name.values() if term.varies]
    except UnsupportedError:
        return ""
    terms = [term for term in terms if not any(isinstance(leaf, Offset) for leaf in term.leaves)]
    subject = f"The chance of each class of {state.target.name}" if state.target.labels else state.target.name
    first = _of_terms(state, [term for term in terms if term.kernel == 0])
    sentences = [f"{subject} follows {first}." if first else f"{subject} depends on none of the inputs."]
    sentences.append(NOISE.get(fit.model.name, ""))
    for prefix, opening in SECOND.items():
        if second := _of_terms(state, [term for term in terms if term.name.startswith(prefix)]):
            sentences.append(f"{opening} {second}.")
    if state.program.likelihood.censored:
        sentences.append("Censored rows count by the range that is known of them.")
    return " ".join(filter(None, sentences))
