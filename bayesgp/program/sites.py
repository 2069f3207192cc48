"""The rules that a program's sites must follow, each with the error that names the site which breaks it."""

from collections import Counter
from typing import Any

import numpyro.distributions as dist

from bayesgp.likelihoods import Ordinal, SignedNormal
from bayesgp.process import GaussianProcess
from bayesgp.program.handlers import Message, unwrap
from bayesgp.program.likelihood import Observation
from bayesgp.utilities.arrays import Array
from bayesgp.utilities.errors import InputError
from bayesgp.utilities.messages import listed


def _innermost(fn: Any) -> Any:
    return _innermost(fn.base_dist) if hasattr(fn, "base_dist") else fn


def is_free(site: Message) -> bool:
    """Whether a site is drawn from a prior."""
    return site["type"] == "sample" and not site["is_observed"] and not site.get("fixed")


def check_names(sites: list[Message]) -> None:
    """Refuse a name that is used twice, and a site that is no continuous random variable."""
    for name, count in Counter(site["name"] for site in sites).items():
        if count > 1:
            raise InputError(f"Two sites are named {name!r}. Rename one, or give the kernel a name=.")
    for site in sites:
        if site["type"] == "param" or (is_free(site) and site["fn"].support.is_discrete):
            raise InputError(f"Site {site['name']!r} must be a numpyro.sample from a continuous prior.")


def check_process(site: Message) -> bool:
    """Whether a site is a GP. One that cannot be latent is refused."""
    if not isinstance(_innermost(site.get("fn")), GaussianProcess):
        return False
    is_handled = site["is_observed"] or site.get("fixed") or site["scale"] is not None
    if is_handled or not isinstance(unwrap(site["fn"]), GaussianProcess):
        raise InputError(
            f"The GaussianProcess site {site['name']!r} must be unobserved, and free of the substitute, mask and scale "
            "handlers. For a GP with noise, sample t from it and observe y under dist.Normal(t, noise)."
        )
    return True


def observed_site(sites: list[Message], y: Array) -> Message | None:
    """The site that observes y. It is None if the program has factors alone."""
    observed, names = [site for site in sites if site.get("is_observed")], {site["name"] for site in sites}
    for site in observed:
        if site["name"].removesuffix("_observed") + "_unobserved" in names:
            raise InputError(
                f"Site {site['name'].removesuffix('_observed')!r} has obs_mask, which makes a parameter of each "
                "missing y. Drop those rows, or observe y inside `with numpyro.handlers.mask(mask=...)`."
            )
    found = [site for site in observed if not isinstance(_innermost(site["fn"]), dist.Unit)]
    if observed and not found:
        return None
    found = [site for site in found if site["value"] is y] or found
    if len(found) != 1:
        have = f"{len(found)}: {listed(site['name'] for site in found)}" if found else "none"
        raise InputError(
            f"A program needs exactly one observed site for y, and this one has {have}. Write "
            "numpyro.sample('y', ..., obs=y) once. To fix another site, use a number or handlers.substitute."
        )
    return found[0]


def target_kind(sites: list[Message], y: Array) -> tuple[str, int | None]:
    """The kind of target that the observed site takes, and its number of classes if it fixes one."""
    if (site := observed_site(sites, y)) is None:
        return "real", None
    fn = Observation.of(site).distribution
    if isinstance(fn, SignedNormal):
        return "signs", None
    if fn.support is dist.constraints.boolean:
        return "binary", None
    if isinstance(fn, Ordinal | dist.OrderedLogistic):
        return "ordinal", fn.support.upper_bound + 1
    if isinstance(fn, dist.CategoricalLogits | dist.CategoricalProbs):
        return "classes", fn.support.upper_bound + 1
    return "count" if fn.support.is_discrete else "real", None
