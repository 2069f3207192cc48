"""What is settled on the training data about a program's latent sites."""

from dataclasses import dataclass
from typing import NamedTuple

Source = tuple[str, int]  # a site and one of its columns, whose values are independent of all other sources'
WHITE = "_white"  # ends the name of the standard normal numbers behind a GP that is sampled


class TermPlan(NamedTuple):
    """How one output of t reads one source."""

    source: Source
    output: int
    is_dense: bool  # whether a row reads several of its entries
    is_by_row: bool  # whether each row has an entry to itself, so that a new row has a new one
    is_multiplied: bool  # whether its coefficient differs between rows
    shared: tuple[tuple[str, int], ...] = ()  # its inputs that are columns of X, each with its position there


@dataclass(frozen=True)
class Plan:
    """Each latent site is either a term of t, or is sampled as a part of θ."""

    latent: str  # the name of t
    observed: str
    has_y: bool = True  # False if the whole likelihood is in factors, and the observed site is a stand-in
    axes: tuple[tuple[str, int | None], ...] = ()  # the sites that are terms, each with the axis of its columns
    terms: tuple[TermPlan, ...] = ()
    sampled: tuple[
        tuple[str, tuple[int, ...]], ...
    ] = ()  # the GP sites in θ, with their shapes; then no site is a term
    outputs: tuple[str, ...] = ()  # those of them that have a value for each row, and so stand as t
    by_row: tuple[str, ...] = ()  # the sites in θ that have a value for each row
    loadings: tuple[
        str, ...
    ] = ()  # the short vectors in θ that scale a GP, and so are hyperparameters like an amplitude
    factors: tuple[str, ...] = ()  # the observed sites other than y's
    measured: tuple[tuple[str, str], ...] = ()  # sites of `by_row`, each with the factor that is it plus normal noise
    sizes: tuple[tuple[int, float], ...] = ()  # the GPs in the first output by number, with their typical coefficients
    obstacle: str = ""  # why no Gaussian approximation serves the program

    @property
    def draws_sites(self) -> bool:
        """Whether new rows need the training rows, and random numbers."""
        return bool(self.sampled or self.by_row)

    @property
    def form(self) -> str:
        """What `plan_of` needs to be told to make this plan again."""
        return "sampled" if self.sampled else "terms"
