"""A program's sites: which is t, which is y, and where each hyperparameter lies in θ."""

import dataclasses
import math
from itertools import accumulate

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from bayesgp.priors import Record
from bayesgp.program.handlers import Message, is_improper
from bayesgp.program.rewriting.plan import WHITE, Plan
from bayesgp.program.sites import check_names, check_process, is_free, observed_site
from bayesgp.tables.encoding.rows import CENSORING
from bayesgp.utilities.arrays import Array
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
    unbounded: tuple[str, ...]  # sites that may take any real values
    in_plates: tuple[str, ...]
    latent_shape: tuple[int, ...]  # of one row of t: () or (C,)
    row_data: tuple[tuple[int, str], ...]  # the columns of X that the noise model reads, each with its role
    unit_scale: tuple[int, ...]  # as in `Record`
    has_effects: bool  # as in `Record`
    integrates_mean: bool  # whether the GP's mean is left out, and so has a normal prior
    plan: Plan | None  # by which the program is rewritten, if it has other latent sites than one GP on its rows
    terms: tuple[tuple[str, ...], ...]  # as in `Record`
    means: tuple[str, ...]  # as in `Record`

    @classmethod
    def of(cls, sites: list[Message], y: Array, record: Record, is_built_in: bool, plan: Plan | None) -> "Layout":
        """From one run. Raises `InputError` with the site that breaks the contract."""
        check_names(sites)
        (latent,) = filter(check_process, sites)
        observed = next(site for site in sites if site["name"] == plan.observed) if plan else observed_site(sites, y)
        assert observed is not None
        priors = [site for site in sites if site is not latent and is_free(site)]
        return cls(
            record.names,
            record.owners,
            record.numbered,
            is_built_in,
            latent["name"],
            observed["name"],
            hypers=tuple((site["name"], _unconstrained_shape(site["fn"])) for site in priors),
            derived=tuple(site["name"] for site in sites if site["type"] == "deterministic"),
            improper=tuple(site["name"] for site in priors if is_improper(site["fn"])),
            unbounded=tuple(site["name"] for site in priors if _is_unbounded(site["fn"])),
            in_plates=tuple(site["name"] for site in priors if site["cond_indep_stack"]),
            latent_shape=latent["fn"].event_shape[1:],
            row_data=tuple(sorted(record.row_data.items())),
            unit_scale=tuple(dict.fromkeys(record.unit_scale)),
            has_effects=record.has_effects,
            integrates_mean=bool(record.integrated),
            plan=plan,
            terms=record.terms,
            means=record.means,
        )

    @property
    def factors(self) -> tuple[str, ...]:
        """The observed sites other than y's. They depend on θ alone, and count as a part of its prior."""
        return self.plan.factors if self.plan else ()

    @property
    def draws_sites(self) -> bool:
        """As in `Plan`."""
        return self.plan is not None and self.plan.draws_sites

    @property
    def samples_all(self) -> bool:
        """Whether every latent site is in θ, so that f is 0."""
        return self.plan is not None and bool(self.plan.sampled)

    @property
    def latent_sites(self) -> tuple[str, ...]:
        """The user's sites that the rewritten program has among its deterministic ones."""
        return tuple(dict(self.plan.axes + self.plan.sampled)) if self.plan else ()

    @property
    def shown(self) -> list[str]:
        """The sites of θ that are the user's own."""
        hidden = {name + WHITE for name in self.latent_sites}
        return [name for name in self.slices if name not in hidden]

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

    def weights(self, X: np.ndarray) -> np.ndarray:
        """How many times each of some encoded rows counts, shape (m,)."""
        j = self.column_of("weights")
        return np.ones(len(X)) if j is None else np.asarray(X).reshape(len(X), -1)[:, j]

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


def _is_unbounded(fn: dist.Distribution) -> bool:
    support = getattr(fn.support, "base_constraint", fn.support)
    return isinstance(support, type(dist.constraints.real))
