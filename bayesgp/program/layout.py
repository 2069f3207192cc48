"""A program's sites: which is t, which is y, and where each hyperparameter lies in θ."""

import dataclasses
import math
from collections import Counter
from itertools import accumulate
from typing import Any

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from bayesgp.likelihoods import Ordinal, SignedNormal
from bayesgp.priors import Record
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, is_improper
from bayesgp.program.likelihood import Observation
from bayesgp.tables.encoding.rows import CENSORING
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import refuse


@dataclasses.dataclass(frozen=True)
class Layout:
    """The names and shapes of a program's sites and columns."""

    names: tuple[str, ...]  # of the columns of X
    owners: tuple[str, ...]  # the user's column behind each
    numbered: tuple[str, ...]  # as in `Record`
    is_built_in: bool  # whether it holds no user's code and no option for each row, so that no probe need check it
    latent: str
    observed: str
    hypers: tuple[tuple[str, tuple[int, ...]], ...]  # each site's name and unconstrained shape
    derived: tuple[str, ...]  # deterministic sites
    improper: tuple[str, ...]  # sites whose priors have no normalised density
    real_vectors: tuple[str, ...]  # sites of several numbers without bounds
    in_plates: tuple[str, ...]
    latent_shape: tuple[int, ...]  # of one row of t: () or (C,)
    row_data: tuple[tuple[int, str], ...]  # the columns of X that the noise model reads, each with its role
    unit_scale: bool  # as in `Record`
    has_effects: bool  # as in `Record`
    integrates_mean: bool  # whether the GP's mean is left out, and so has a normal prior

    @classmethod
    def of(cls, sites: list[Message], record: Record, is_built_in: bool) -> "Layout":
        """From one run. Raises `InputError` with the site that breaks the contract."""
        for name, count in Counter(site["name"] for site in sites).items():
            if count > 1:
                raise InputError(f"Two sites are named {name!r}. Rename one, or give the kernel a name=.")
        latent, observed = _latent(sites), _observed(sites)
        others = [site for site in sites if site is not latent and site is not observed and not site.get("fixed")]
        priors = [site for site in others if site["type"] != "deterministic"]
        for site in priors:
            if site["type"] == "param" or site["fn"].support.is_discrete:
                raise InputError(f"Site {site['name']!r} must be a numpyro.sample from a continuous prior.")
        return cls(
            record.names,
            record.owners,
            record.numbered,
            is_built_in,
            latent["name"],
            observed["name"],
            hypers=tuple((site["name"], _unconstrained_shape(site["fn"])) for site in priors),
            derived=tuple(site["name"] for site in others if site["type"] == "deterministic"),
            improper=tuple(site["name"] for site in priors if is_improper(site["fn"])),
            real_vectors=tuple(site["name"] for site in priors if _is_real_vector(site["fn"])),
            in_plates=tuple(site["name"] for site in priors if site["cond_indep_stack"]),
            latent_shape=latent["fn"].event_shape[1:],
            row_data=tuple(sorted(record.row_data.items())),
            unit_scale=record.unit_scale,
            has_effects=record.has_effects,
            integrates_mean=bool(record.integrated),
        )

    def column_of(self, role: str) -> int | None:
        """The position of the column that has this role, if one does."""
        return next((j for j, own in self.row_data if own == role), None)

    @property
    def exposures(self) -> tuple[int, ...]:
        """The columns of X that must be positive."""
        return tuple(j for j, role in self.row_data if role == "exposure")

    @property
    def covariates(self) -> list[int]:
        """The columns of X that are known before y is: all but those that record its censoring."""
        outcome = {j for j, role in self.row_data if role in CENSORING}
        return [j for j in range(len(self.names)) if j not in outcome]

    def check_exposures(self, X: np.ndarray) -> None:
        """Refuse rows whose exposure is not positive."""
        for j in self.exposures:
            cells = pd.Series(X.reshape(len(X), -1)[:, j], name=self.owners[j])
            refuse(cells, cells <= 0, "is the exposure, and is not a positive number")

    @property
    def outputs(self) -> int:
        return math.prod(self.latent_shape)

    @property
    def size(self) -> int:
        """d, the length of θ."""
        return sum(math.prod(shape) for _, shape in self.hypers)

    @property
    def slices(self) -> dict[str, slice]:
        """Where each site lies in θ."""
        ends = [0, *accumulate(math.prod(shape) for _, shape in self.hypers)]
        return {name: slice(start, end) for (name, _), start, end in zip(self.hypers, ends, ends[1:])}


def _unconstrained_shape(fn: dist.Distribution) -> tuple[int, ...]:
    return tuple(dist.biject_to(fn.support).inverse_shape(fn.shape()))


def _is_real_vector(fn: dist.Distribution) -> bool:
    support = getattr(fn.support, "base_constraint", fn.support)
    return math.prod(fn.shape()) > 1 and isinstance(support, type(dist.constraints.real))


def _the_one(sites: list[Message], what: str, remedy: str) -> Message:
    if len(sites) != 1:
        found = f"{len(sites)}: {', '.join(repr(site['name']) for site in sites)}" if sites else "none"
        raise InputError(f"A program needs exactly one {what}, and this one has {found}. {remedy}")
    return sites[0]


def _latent(sites: list[Message]) -> Message:
    found = [site for site in sites if isinstance(_innermost(site.get("fn")), GaussianProcess)]
    site = _the_one(found, "GaussianProcess site", "For several GPs give it outputs= or a list of kernels.")
    handled = site["is_observed"] or site.get("fixed") or site["scale"] is not None
    if handled or not isinstance(site["fn"], GaussianProcess):
        raise InputError(
            f"The GaussianProcess site {site['name']!r} must be unobserved, outside any plate, and free of the "
            "substitute, mask and scale handlers."
        )
    return site


def _innermost(fn: Any) -> Any:
    return _innermost(fn.base_dist) if hasattr(fn, "base_dist") else fn


def _observed(sites: list[Message]) -> Message:
    found, names = [site for site in sites if site.get("is_observed")], {site["name"] for site in sites}
    for site in found:
        if isinstance(_innermost(site["fn"]), dist.Unit):
            raise InputError(
                f"Site {site['name']!r} is a numpyro.factor, which has no distribution to predict from. Observe y with "
                "numpyro.sample and a distribution: your own class, or for censoring dist.LeftCensoredDistribution. "
                "Put a penalty on a hyperparameter into its prior."
            )
        if site["name"].removesuffix("_observed") + "_unobserved" in names:
            raise InputError(
                f"Site {site['name'].removesuffix('_observed')!r} has obs_mask, which makes a parameter of each "
                "missing y. Drop those rows, or observe y inside `with numpyro.handlers.mask(mask=...)`."
            )
    remedy = "Write numpyro.sample('y', ..., obs=y) once. To fix another site, use a number or handlers.substitute."
    return _the_one(found, "observed site", remedy)


def target_kind(sites: list[Message]) -> tuple[str, int | None]:
    """The kind of target that the observed site takes, and its number of classes if it fixes one."""
    fn = Observation.of(_observed(sites)).distribution
    if isinstance(fn, SignedNormal):
        return "signs", None
    if fn.support is dist.constraints.boolean:
        return "binary", None
    if isinstance(fn, Ordinal | dist.OrderedLogistic):
        return "ordinal", fn.support.upper_bound + 1
    if isinstance(fn, dist.CategoricalLogits | dist.CategoricalProbs):
        return "classes", fn.support.upper_bound + 1
    return "count" if fn.support.is_discrete else "real", None
