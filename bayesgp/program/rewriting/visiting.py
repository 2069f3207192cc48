"""Runs the user's program inside the rewritten one, whose handlers see only the hyperparameters and the factors."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from numpyro.primitives import Messenger

from bayesgp.priors import current_record, recording
from bayesgp.program.handlers import Message, with_sample_shape
from bayesgp.utilities.arrays import Array

Sites = dict[str, Message]
Choices = Mapping[str, Callable[[Message], Array]]  # for some sites, the function from its message to its value


class _Finished(Exception):
    """Ends a run early."""


class _Visitor(Messenger):
    def __init__(self, observed: str, choices: Choices, earlier: Sites | None, last: str | None) -> None:
        super().__init__()
        self.observed, self.choices, self.earlier, self.last = observed, choices, earlier, last
        self.sites: Sites = {}

    def process_message(self, msg: Message) -> None:
        name = msg.get("name", "")
        is_ours = name == self.observed or name in self.choices
        msg["stop"] = msg.get("stop") or is_ours or msg["type"] == "deterministic" or self.earlier is not None
        if msg["type"] != "sample" or msg["value"] is not None:
            return
        with_sample_shape(msg)
        if name == self.observed:
            msg["value"] = jnp.zeros(msg["fn"].shape())
        elif name in self.choices:
            msg["value"] = self.choices[name](msg)
        elif self.earlier is not None:
            msg["value"] = self.earlier[name]["value"]

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] in ("sample", "deterministic"):
            self.sites[msg["name"]] = dict(msg)
            if msg["name"] == self.last:
                raise _Finished


def visit(
    model: Callable[..., Any],
    X: Array,
    y: Array | None,
    observed: str,
    choices: Choices,
    earlier: Sites | None = None,
    last: str | None = None,
) -> Sites:
    """The sites of one run, up to the `last`. After an `earlier` run it keeps that one's values, and shows nothing."""
    visitor, record = _Visitor(observed, choices, earlier, last), current_record()
    with recording(record if earlier is None else record.for_another_run()), visitor, contextlib.suppress(_Finished):
        model(X, y)
    return visitor.sites
