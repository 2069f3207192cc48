"""Runs a NumPyro program with chosen values in place of sampling."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro.primitives import Messenger

from bayesgp.priors import Record, current_record, recording
from bayesgp.process import GaussianProcess
from bayesgp.utilities.arrays import Array

_TRACING = threading.RLock()  # NumPyro's handler stack is shared by all threads
Message = dict[str, Any]


@contextmanager
def running(record: Record) -> Iterator[None]:
    """Surround every run of a program."""
    with _TRACING, recording(record), numpyro.validation_enabled(False):
        yield


def with_sample_shape(msg: Message) -> None:
    """Make the `sample_shape` of a site a part of its distribution."""
    if shape := msg["kwargs"].get("sample_shape"):
        msg["fn"], msg["kwargs"] = msg["fn"].expand_by(shape), msg["kwargs"] | {"sample_shape": ()}


class _Fill(Messenger):
    """Gives each open site the value that `choose` returns, and keeps all sites. A substituted one is `fixed`."""

    def __init__(self, choose: Callable[[Message], Array]) -> None:
        super().__init__()
        self.choose = choose
        self.sites: list[Message] = []

    def process_message(self, msg: Message) -> None:
        if msg["type"] == "sample" and msg["value"] is None:
            with_sample_shape(msg)
            msg["value"] = self.choose(msg)
        elif msg["type"] == "sample" and not msg["is_observed"]:
            msg["fixed"] = True
            current_record().fixed[msg["name"]] = jnp.asarray(msg["value"], dtype=float)

    def postprocess_message(self, msg: Message) -> None:
        if msg["type"] in ("sample", "deterministic", "param"):
            self.sites.append(dict(msg))


def run(
    model: Callable[..., Any], X: Array, y: Array | None, record: Record, choose: Callable[[Message], Array]
) -> list[Message]:
    """Run a program with `choose` in place of sampling, and return its sites in order."""
    fill, record.processes = _Fill(choose), 0
    with running(record), fill:
        model(X, y)
    return fill.sites


def placeholder(site: Message) -> Array:
    """Any value of the right shape inside the support."""
    fn = site["fn"]
    if isinstance(unwrap(fn), GaussianProcess):
        return fn.mean
    if fn.support.is_discrete:
        return jnp.zeros(fn.shape(), int)
    transform = dist.biject_to(fn.support)
    return transform(jnp.zeros(transform.inverse_shape(fn.shape())))


def unwrap(fn: Any) -> Any:
    """A distribution without the wrappers that plates and `to_event` add."""
    while isinstance(fn, dist.Independent | dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn


def is_improper(fn: dist.Distribution) -> bool:
    """Whether a prior has no normalised density."""
    return isinstance(unwrap(fn), dist.ImproperUniform | dist.MaskedDistribution)


def log_density(site: Message) -> Array:
    """A site's term of the log joint density, as NumPyro takes it."""
    terms = site["fn"].log_prob(site["value"])
    return jnp.sum(terms if site["scale"] is None else site["scale"] * terms)
