"""Fits with a part of their state replaced."""

import dataclasses


def with_outcome(fit, **changes):
    outcome = dataclasses.replace(fit.state.outcome, **changes)
    return dataclasses.replace(fit, state=dataclasses.replace(fit.state, outcome=outcome))
