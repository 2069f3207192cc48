"""The search for the modes of the evidence over θ: from the prior, and then from starts that the data propose."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from bayesgp.inference.search import climbing, features
from bayesgp.inference.search import starts as proposals
from bayesgp.inference.search.duration import cheaper_model, search_seconds
from bayesgp.inference.search.objective import Evaluation, Objective
from bayesgp.inference.search.subset import clustered_rows
from bayesgp.inference.search.surrogate import Surrogate
from bayesgp.program import Program
from bayesgp.utilities.errors import Doubt, InputError
from bayesgp.utilities.progress import announce, step


@dataclass(frozen=True)
class Search:
    """`starts` local searches from the prior; 1 is the plain search from its centre, which proposes nothing."""

    objective: Objective
    starts: int | None = None
    tolerance: float = 1e-3  # the gradient at which a local search stops
    data_led: bool = True
    large_work: float = 1e9  # n r² C³ beyond which one evaluation is costly enough to be rationed
    subset: int = 400  # rows on which the search for a large dense fit begins, and the most in a surrogate
    thinning: int = 8  # a large approximate fit begins on one row in so many,
    least_thinned: int = 1000  # if that leaves these
    rough: float = 0.05  # and stops at this gradient in posterior sds, with a thousandth of a nat left to gain
    surrogate_rows: int = 150  # up to here a surrogate sees every row; beyond, half, at an eighth of the cost
    margin: float = 10.0  # nats behind the best mode from which a start, its other lengths untuned, can still win
    period_margin: float = 60.0  # the same for another period, under which every other length needs tuning anew
    searches: int = 5  # from proposed starts, in each round
    rounds: int = 5  # of proposals; each can add one relevant column or one term's scale
    conflict: float = 4.0  # prior standard deviations: a mode so far out may have rivals as far out
    steep: float = 0.3  # a gradient, in nats for each prior standard deviation, that no mode has

    @property
    def is_large(self) -> bool:
        (n, C), r = self.objective.program.shape, self.objective.program.width
        return n * r**2 * C**3 > self.large_work or n > 10_000

    @step("searching the hyperparameters", "evaluations")
    def modes(self, rng: np.random.Generator) -> list[Evaluation]:
        """Distinct local maxima, best first. A representation that holds only near some modes names them."""
        program, found = self.objective.program, list[Evaluation]()
        announce(search_seconds(program), cheaper_model(program))
        if (starts := program.starts) is not None and program.size:
            for theta in starts:
                self._explore(self.objective.at(theta), found)
            if found:
                self._follow_features(found, short=False)
                return sorted(found, key=lambda mode: mode.merit, reverse=True)
        is_regular = program.likelihood.serves_subsets and not program.likelihood.noise_free
        if program.size and self.is_large and is_regular and (part := self._part()) is not None:
            found.append(self._from_subset(part, rng))
            if not part.representation.exact:  # the search on that part has followed the data
                self._follow_features(found, short=False)
                return sorted(found, key=lambda mode: mode.merit, reverse=True)
        else:
            for start in self._from_prior(rng):
                self._explore(start, found)
        if program.size and self.starts != 1:
            self._follow_data(found)
            self._follow_features(found, short=True)
            self._follow_conflict(found)
        return sorted(found, key=lambda mode: mode.merit, reverse=True)

    def _explore(self, start: Evaluation, found: list[Evaluation]) -> None:
        """Search from a start, and add the mode to `found` if it is new."""
        if start.value > -np.inf:
            mode = self.maximise(start, found) if len(start.theta) else start
            if not self._is_known(mode, found):
                found[:] = [other for other in found if not self._joins(other, mode)] + [mode]

    def _joins(self, point: Evaluation, mode: Evaluation) -> bool:
        """Whether a point lies on the top of a mode's hill."""
        distance = np.max(np.abs(point.theta - mode.theta) / self.objective.units(mode.theta), initial=0)
        return point.value <= mode.value + 1e-3 and bool(distance < 0.15)

    def _from_prior(self, rng: np.random.Generator) -> list[Evaluation]:
        """The prior's centre, and the best of a wide screen around it."""
        d, count = self.objective.program.size, self.starts or (1 if self.is_large else 2)
        points = [self.objective.at(np.zeros(d))]
        if d and self.starts != 1:
            screen = rng.permuted(np.tile(np.linspace(-3.5, 2, 4 * count), (d, 1)), axis=1).T / max(1, d / 4) ** 0.5
            screened = self.objective.values_at(screen, points[0])
            points += sorted(screened, key=lambda point: point.merit, reverse=True)
        if self.is_large:
            points.sort(key=lambda point: point.merit, reverse=True)
        points = [point for point in points if point.value > -np.inf]
        if not points:
            raise InputError(
                "The evidence is not finite at any hyperparameters tried. Check that fixed values and priors are in "
                "the units of the data, and that the kernel is positive definite."
            )
        return points[:count]

    def _follow_data(self, found: list[Evaluation]) -> None:
        """Search from the starts that a surrogate ranks highest, and again from each better mode."""
        coordinates, X = self.objective.roles
        kernels = {each.kernel for each in coordinates if each.role in ("lengthscale", "period") and self.data_led}
        count = min(max(self.surrogate_rows, len(X) // 2), self.subset)
        rows, best = clustered_rows(X, count, np.random.default_rng(0)), max(found, key=lambda mode: mode.merit)
        surrogates = [Surrogate.of(self.objective, kernel, rows, best) for kernel in sorted(kernels)]
        for _ in range(self.rounds):
            for surrogate in filter(None, surrogates):
                tried = list[np.ndarray]()
                for theta in self._ranked(surrogate, best.theta):
                    known = tried + [mode.theta for mode in found]
                    if len(tried) < self.searches and not any(self._alike(theta, other) for other in known):
                        tried.append(theta)
                        self._explore(self.objective.at(theta), found)
            before, best = best, max(found, key=lambda mode: mode.merit)
            if best.value < before.value + 0.5:
                return

    def _follow_features(self, found: list[Evaluation], short: bool) -> None:
        """Search from what the best mode's residuals propose. `short` says that K can hold any length-scale."""
        if not self.data_led or self.starts == 1:
            return
        for point in features.before_the_gp_adapts(self.objective):
            self._explore(point, found)
        for _ in range(self.rounds):
            best = max(found, key=lambda mode: mode.merit)
            points = features.across_priors(self.objective, best, self.is_large)
            points = [point for point in points if point.value > best.value - self.margin][: self.searches]
            if short:
                points += [self.objective.at(theta) for theta in features.short_lengths(self.objective, best)]
            for point in points:
                self._explore(point, found)
            if max(found, key=lambda mode: mode.merit).value < best.value + 0.5:
                return

    def _ranked(self, surrogate: Surrogate, best: np.ndarray) -> list[np.ndarray]:
        """The peaks of each line of starts that come near enough to the best mode, highest first.

        The surrogate can understate a gain, so a peak that fits better than the best mode counts whatever its prior.
        """

        def scored(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_evidence, theta = surrogate.refitted(theta)
            penalty = 0.5 * theta @ theta if self.objective.prior else 0.0
            return np.array([log_evidence - penalty, log_evidence]), theta

        periods = [each.place for each in surrogate.coordinates if each.role == "period"]
        level, peaks = scored(best)[0], []
        for line in filter(None, proposals.lines(surrogate, best)):
            scores, thetas = zip(*map(scored, line))
            margin = 0.0 if self.is_large else self.margin
            if np.any(line[0][periods] != best[periods]):
                margin = self.period_margin
            least = level - [margin, 0.0]
            for k, score in enumerate(scores):
                if np.any((score > least) & (score >= np.max(scores[max(k - 1, 0) : k + 2], axis=0))):
                    peaks.append((score[0], thetas[k]))
        return [theta for _, theta in sorted(peaks, key=lambda pair: -pair[0])]

    def _alike(self, theta: np.ndarray, other: np.ndarray) -> bool:
        """Whether two values of θ have their length-scales within a step of the grid, and the same periods."""
        units, close = self.objective.units(other), []
        for each in self.objective.roles[0]:
            if each.role in ("lengthscale", "width"):
                close.append(abs(each.log_value(theta) - each.log_value(other)) < np.log(proposals.RATIO))
            elif each.role == "period":
                close.append(abs(theta - other)[each.place] < 3 * units[each.place])
        return all(close)

    def _follow_conflict(self, found: list[Evaluation]) -> None:
        """Where the data pull one of a few hyperparameters far into its prior's tail, try each other there."""
        best = max(found, key=lambda mode: mode.merit).theta
        farthest = np.abs(best).max()
        if not self.is_large and 1 < len(best) <= 6 and self.conflict < farthest < self.objective.bound.min():
            for theta in farthest * np.eye(len(best)):
                self._explore(self.objective.at(theta), found)

    def maximise(self, start: Evaluation, known: list[Evaluation]) -> Evaluation:
        """The nearest maximum, by L-BFGS. The search ends early if it joins one that is `known`."""
        if self.objective.has_cheap_information:
            return climbing.by_scoring(self.objective, start, max(self.tolerance, self.is_large * self.rough / 5))
        return climbing.nearest_maximum(self.objective, start, self.tolerance, lambda best: self._is_known(best, known))

    def _is_known(self, point: Evaluation, known: list[Evaluation]) -> bool:
        return any(self._joins(point, other) for other in known)

    def _part(self) -> Program | None:
        """The program on fewer rows, where the search begins: dense, or else under its own approximation."""
        program = self.objective.program
        n, rng = program.shape[0], np.random.default_rng(0)
        if program.representation.starts_on_subset:
            return program.on_rows(rng.permutation(n)[: self.subset]) if n >= 2 * self.subset else None
        approx = program.representation.for_fewer_rows()
        if approx is None or n < self.thinning * max(self.least_thinned, 2 * program.rank):
            return None
        part = program.on_rows(clustered_rows(program.X, n // self.thinning, rng))
        return part.settled(approx, np.zeros(program.size))

    def _from_subset(self, fewer: Program, rng: np.random.Generator) -> Evaluation:
        """A mode, by BFGS from the mode and the curvature on part of the rows, where steps are cheap."""
        program = self.objective.program
        part = dataclasses.replace(self.objective, program=fewer)
        data_led = self.data_led and not fewer.representation.exact
        guesses = dataclasses.replace(self, objective=part, tolerance=0.05, data_led=data_led).modes(rng)
        tried = [(self.objective.at(guess.theta), guess) for guess in guesses[:2]]
        best, guess = max(tried, key=lambda pair: pair[0].merit)
        if best.value == -np.inf:
            best = self._from_prior(rng)[0]
        values, vectors = np.linalg.eigh(part.covariance(guess))
        # The curvature grows as n for a noise scale and hardly at all for an amplitude, so take √n.
        root = vectors * np.sqrt(values * (fewer.shape[0] / program.shape[0]) ** 0.5)
        least = 5e-3 if program.representation.exact else self.rough
        return climbing.with_known_curvature(self.objective, best, root, max(self.tolerance, least))

    def _slope(self, point: Evaluation) -> float:
        """The steepest gradient that no bound holds back."""
        if not len(point.theta):
            return 0.0
        inside = np.abs(point.theta) < 0.999 * self.objective.bound
        return float(np.max(np.abs(point.gradient) * self.objective.units(point.theta), initial=0, where=inside))

    def polish(self, mode: Evaluation) -> Evaluation:
        """Where gradients fail, as when Huber's curvature jumps, finish by Nelder and Mead's simplex."""
        if self._slope(mode) < self.steep or len(mode.theta) > 8 or self.is_large:
            return mode
        return climbing.without_gradients(self.objective, mode)

    def doubts(self, mode: Evaluation) -> list[Doubt]:
        """Why a mode should not be trusted, if so."""
        program, bound, found = self.objective.program, self.objective.bound, []
        limit, remedy = 0.999 * bound, "Use hyper='integrate' or bg.NUTS(), or fix it."
        if not self.objective.prior:
            limit, remedy = np.minimum(bound / 2, 6 / program.scale), "Use hyper='map'."
        far = np.abs(mode.theta) > limit
        for j in np.flatnonzero(far & (np.abs(mode.theta) < 0.999 * bound)):  # far out, but pinned if the value falls
            farther = mode.theta + np.sign(mode.theta[j]) * np.eye(len(far))[j]
            far[j] = not -np.inf < self.objective.at(farther, mode, with_gradient=False).value < mode.value - 2
        for name, where in program.layout.slices.items():
            if far[where].any():
                message = f"The estimate of {name!r} runs to a boundary: the data do not pin it down. {remedy}"
                found.append(Doubt("boundary", message))
        slope = self._slope(mode)
        is_steep = slope > self.steep * max(1, program.shape[0] / 100)
        if is_steep and not (mode.at_kink or program.likelihood.noise_free):
            message = "The search for the hyperparameters stopped short of a maximum. Try more starts, or bg.NUTS()."
            found.append(Doubt("search_not_converged", message, gradient=slope))
        return found
