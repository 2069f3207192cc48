"""The scale on which a model adds its terms up, in the user's words."""

from bayesgp.prediction.state import FitState

LOG_MEAN = "log of the mean of {y}"
SCALES = {
    "probit": "probit of {event}",
    "label_noise": "score for {event}",
    "discriminant": "score for {event}",
    "logistic": "log odds of {event}",
    "softmax": "log odds of each {y}",
    "ordinal": "log odds of a higher {y}",
    "cox": "log hazard",
    **dict.fromkeys(("binomial", "beta_binomial", "beta", "ordered_beta"), "log odds of {y}"),
    **dict.fromkeys(("lognormal", "weibull", "loglogistic", "hurdle_lognormal"), "log of {y}"),
    **dict.fromkeys(("poisson", "negative_binomial", "gamma", "tweedie", "hurdle_gamma"), LOG_MEAN),
    **dict.fromkeys(("zero_inflated_poisson", "zero_inflated_negative_binomial"), "log of the rate of {y}"),
    "hurdle_negative_binomial": "log of the rate of {y}",
}
SECOND = {"noise": "log of the spread of {y}", "zero": "log odds of a zero"}


def scale_of(state: FitState, kernel: int = 0) -> str:
    """Such as "log odds of sex = M". Kernel 1 is that of a changing spread, or of the zeros."""
    program, y, labels = state.program, state.target.name, state.target.labels
    if kernel:
        words = SECOND.get(getattr(program.snapshot.original.program, "second_output", ""), "the latent value")
    elif program.likelihood.location:
        words = "{y}"
    else:
        words = SCALES.get(program.model.name, "the latent value") if program.layout.is_built_in else "the latent value"
    return words.format(y=y, event=f"{y} = {labels[-1]}" if labels else y)
