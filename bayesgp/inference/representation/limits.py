"""The constants by which a representation is chosen, each with its reason."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Limits:
    """An error is δ = ½ Σ_i W_i Var(f_i - its interpolant), in nats, for sites of precision W."""

    fewest_rows: int = 40  # times outputs; up to here nothing is quicker than the full matrix
    few_rows: int = 500  # and up to here no basis saves the time that finding it takes
    fewest_sampled: int = 64  # and below here the same holds for a sampler
    dense_size: int = 4000  # rows times outputs, up to which the full matrix is the last resort
    most_distinct: int = 600  # inputs of a term, up to which all are its inducing points
    subset: int = 400  # rows whose dense fit says where the hyperparameters lie
    trial_rows: int = 3000  # on which too rough a kernel is found out early
    design_error: float = 3e-3  # δ of the mean kernel, at which no more inducing points are added
    allowed_error: float = 1e-2  # δ at a typical θ, up to which means and sds are within 0.02 sd of the exact GP's
    extreme_error: float = 5e-2  # δ at the posterior's extremes, which bounds the error of the evidence
    reach: float = 3.0  # posterior sds from a mode to its extremes
    prior_reach: float = 4.0  # prior sds that a basis for the whole prior covers
    prior_margin: float = 100.0  # on the precision of the sites, which is then a guess
    prior_points: int = 128  # the most in such a basis, since one for the posterior alone would be far smaller
    most_points: int = 1200  # a move of θ then takes a third of a second
    most_work: float = 2e10  # rows times inducing points squared, which is one pass over the columns
    saving: float = 0.6  # of the work for a move of θ, which a narrower basis must reach to be worth compiling
    slack: float = 0.0  # δ a row, up to which a basis of the most inducing points is taken though it does not hold
    rounds: int = 6  # of search and refinement before the fit
    refits: int = 2  # and after it
    most_states: int = 80  # of a state-space model; a step costs their square
    state_saving: float = 0.1  # of the full matrix's work, which such a model must reach, as it predicts slowly
    few_columns: int = 3  # beyond, near neighbours no longer screen off the other rows
    border_points: int = 256  # a term that needs more is left to the neighbours
    neighbours: int = 20  # of a Vecchia prior that stands in
    ranks: tuple[int, int] = (100, 500)  # the least and the most of a Nyström prior that does

    def points(self, n: int) -> int:
        """The most inducing points that are worth having for n rows."""
        return int(min(self.most_points, (self.most_work / n) ** 0.5, n / 2))

    def within(self, work: float, n: int) -> "Limits":
        """Those under which a pass over the columns of n rows takes at most `work`, and the choice a few rounds."""
        most = max(self.ranks[0], int((work / n) ** 0.5) // 32 * 32)
        ranks = (self.ranks[0], min(most, self.ranks[1]))
        return replace(self, most_points=min(most, 640), ranks=ranks, dense_size=1500, rounds=3, slack=0.1)


LIMITS = Limits()
