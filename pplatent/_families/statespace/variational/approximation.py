"""Coordinate ascent on q(states) q(coefficients) q(noise)."""

import copy
import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pplatent._families.patterns import correlated_blocks
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.variational import narrowness
from pplatent._families.statespace.variational.equations import (
    INITIAL,
    OBSERVATION,
    STATE,
    Belief,
    Sums,
    by_equation,
    equations_of,
)
from pplatent._families.statespace.variational.factors import (
    Coefficients,
    Counts,
    Covariance,
    ScaledCoefficients,
    Variances,
)
from pplatent._families.statespace.variational.rebasing import NoiseTerms, Rebasing
from pplatent._families.statespace.variational.stable import Stable
from pplatent._families.statespace.variational.start import (
    StationaryStart,
    first_squares,
    shocks_in_start,
)
from pplatent._families.statespace.variational.uncertain import UncertainPass
from pplatent._families.variational import Approximation
from pplatent._findings import Finding, problem
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import inverse, log_determinant

_OTHER_NODES, _NOISE_SHARES = 8, (1.0, 0.3, 0.0)


class StateSpaceApproximation(Approximation[StateSpaceDefinition]):
    """q is its factors' parts end to end: the coefficients', and then the noises'."""

    def __init__(self, family: StateSpaceDefinition, prior: Prior, scales: Floats) -> None:
        """`scales` are the parameters' units."""
        super().__init__(family)
        structure, series, self._share_error = family.structure, family.engine.series, 0.0
        if structure.stable:  # the ELBO bounds the evidence only if the cut prior is normalised
            normal = family.prior["transition"]
            log_share, self._share_error = structure.stable.log_share(normal["mu"], normal["sigma"])
            prior = replace(prior, constant=prior.constant - log_share)
        self._structure, self._prior, self._scales = structure, prior, scales
        self._entries = structure.system_layout.join(structure.matrices)
        self._rebasing = Rebasing(structure, prior)
        moves = self._rebasing.shifts or self._rebasing.turns or structure.derives_start
        equations = equations_of(structure, series)
        self._pass = UncertainPass(
            structure, series, equations, moves or structure.learns_from_states
        )
        self._blocks = [blocks for equation in equations for blocks in equation.blocks]
        self._noisy = [blocks for blocks in self._blocks if (blocks.noise_places >= 0).any()]
        self._noises = self._noise_factors()
        kinds = {OBSERVATION: ScaledCoefficients} if prior.n_loadings else {}
        self._coefficients: list[Coefficients] = [
            kinds.get(blocks.equation, Coefficients)(blocks, prior, scales)
            for blocks in self._blocks
            if blocks.places.size
        ]
        self._start: StationaryStart | None = None
        self._stable: Stable | None = None
        self._read: tuple[Floats, Belief] | None = None
        if structure.derives_start:
            self._place_nodes(0)
        self._cuts = np.cumsum([len(factor.units) for factor in self._all])[:-1]

    def _noise_factors(self) -> list[Variances | Covariance]:
        structure, lone = self._structure, self._structure.lone_variances
        residuals = self._by_place([blocks.counts[:, None, None] for blocks in self._noisy])
        more = np.diag(shocks_in_start(structure, len(self.family.starts) - 1))
        evidence = self._by_place(
            [b.of_noise(more) if b.equation == STATE else np.zeros(1) for b in self._noisy]
        )
        given = Counts(residuals, residuals + evidence), self._prior, self._scales
        factors: list[Variances | Covariance] = [Variances(lone, *given)] if len(lone) else []
        for places in (own for blocks in self._noisy for own in blocks.noise_places):
            whole = (rows for rows in correlated_blocks(places + 1.0) if len(rows) > 1)
            factors += [Covariance(places[np.ix_(rows, rows)], *given) for rows in whole]
        return factors

    def _place_nodes(self, seed: int) -> None:
        """If the start depends on the transition, the first factor becomes the stable one."""
        structure = self._structure
        tied = np.isnan(structure.matrices["transition"][structure.stationary_block]).any()
        size = self._coefficients[0].blocks.places.size if tied else 0
        self._start, self._read = StationaryStart(structure, size, self._noises, seed), None
        if tied:
            first, *rest = self._coefficients
            given = structure, self.family.scales.state, self._start.white
            self._stable = Stable(first.blocks, self._prior, self._scales, *given)
            self._coefficients = [self._stable, *rest]

    @property
    def _all(self) -> list[Coefficients | Variances | Covariance]:
        return [*self._coefficients, *self._noises]

    @property
    def factors(self) -> str:
        forms = {
            Coefficients: "a Gaussian for each equation's coefficients",
            ScaledCoefficients: "a Gaussian for each column's coefficients, an inverse Wishart "
            "for the factors' scales",
            Stable: "a Gaussian tapered to the stable matrices for the transition",
            Variances: "a generalised inverse Gaussian for each variance",
            Covariance: "an inverse Wishart for each block of correlated noise",
        }
        used = [text for kind, text in forms.items() if kind in map(type, self._all)]
        return ", ".join([*used, "and a Gaussian for each whole path of the states"])

    @property
    def units(self) -> Floats:
        return np.concatenate([factor.units for factor in self._all])

    def _parts(self, q: Floats) -> tuple[list[Floats], list[Floats]]:
        parts = np.split(q, self._cuts)
        return parts[: len(self._coefficients)], parts[len(self._coefficients) :]

    def _by_place(self, squares: list[Floats]) -> Floats:
        """Add up what is (G, r, r) for each Blocks with learned noise, by parameter."""
        totals = np.zeros(self._structure.layout.size + 1)
        for blocks, own in zip(self._noisy, squares, strict=True):
            np.add.at(totals, blocks.noise_places, own)
        return totals[:-1]

    def _matrices(self, parameters: Floats) -> list[list[Floats]]:
        entries, sources = self._entries, self._structure.sources
        filled = np.where(np.isnan(entries), parameters[sources], entries)
        return by_equation(self._structure, filled, 0.0)

    def belief(self, q: Floats) -> Belief:
        if self._read is not None and np.array_equal(q, self._read[0]):
            return self._read[1]
        parameters, (first, last) = self._structure.template.copy(), self._parts(q)
        height, excess, covariances = self._prior.constant, 0.0, {}
        for factor, part in zip(self._coefficients, first, strict=True):
            own, covariances[factor.blocks] = factor.read(part, parameters)
            height += own
        for noise, part in zip(self._noises, last, strict=True):
            own, more = noise.read(part, parameters)
            height, excess = height + own, excess + more
        means, noises = self._matrices(parameters)
        if self._start is not None:
            typical, more = self._start.expected(self._stable, first[0] if first else q, last)
            noises[INITIAL][self._structure.stationary_block] = typical
            excess += (len(self.family.starts) - 1) * more
        self._read = q.copy(), Belief(parameters, means, noises, covariances, excess, -height)
        return self._read[1]

    def divergence(self, q: Floats) -> float:
        return self.belief(q).divergence

    def expect(self, q: Floats) -> float:
        return self._pass.run(self.belief(q))

    def update(self, q: Floats) -> Floats:
        """Shift and turn the states, fit the coefficients to them, and then the noise."""
        belief, rebasing = self.belief(q), self._rebasing
        unmoved = self._pass.sums(belief)
        sums = rebasing.shifted(belief, unmoved) if rebasing.shifts else unmoved
        if rebasing.turns:
            mapped, turned, forward = rebasing.turned(belief, sums, self._noise_terms(q))
            if self._start is None:
                return self._fitted(q, mapped, turned)
        own = self._parts(q)[0][0] if self._stable else q
        plain = self._fitted(own, belief, sums)
        if self._start is not None and self._start.learns_noise:
            plain = self._shortened(q, plain, sums, self._bound(q, unmoved))
        if not rebasing.turns:
            return plain
        # A stationary start makes the turn's gain an estimate, so it must beat the plain step.
        try:
            own = self._stable.turned(own, forward) if self._stable else own
            other = self._fitted(own, mapped, turned)
        except np.linalg.LinAlgError:
            return plain
        entropy = self.family.starts[-1] * np.linalg.slogdet(forward)[1]
        before = self._bound(plain, unmoved if plain is q else sums)
        return other if self._bound(other, turned) + entropy > before else plain

    def _shortened(self, q: Floats, fitted: Floats, sums: list[Sums], least: float) -> Floats:
        """The noise's update takes a stationary start's term as linear, and so may overshoot."""
        noise = np.arange(len(q)) >= sum(len(factor.units) for factor in self._coefficients)
        trials = (fitted + noise * (1 - share) * (q - fitted) for share in _NOISE_SHARES)
        return next((trial for trial in trials if self._bound(trial, sums) >= least), q)

    def _fitted(self, stable: Floats, belief: Belief, sums: list[Sums]) -> Floats:
        """`stable` is the part of that factor, if there is one."""
        parts, parameters, covariances = [], belief.parameters.copy(), {}
        initial, state, observation = sums
        for factor in self._coefficients:
            if isinstance(factor, Stable):
                firsts = first_squares(self._structure, belief, initial)
                parts.append(factor.improved(stable, belief, firsts, initial.gram.item(), state))
            else:
                parts.append(factor.fitted(belief, sums[factor.blocks.equation]))
            covariances[factor.blocks] = factor.read(parts[-1], parameters)[1]
        means = self._matrices(parameters)[0]
        if self._start is not None and self._start.learns_noise:
            if self._stable:
                parameters[self._stable.blocks.places] = self._stable.typical(parts[0])
            more = self._start.squared_shocks(self._matrices(parameters)[0][STATE], belief, initial)
            sums = [initial, state._replace(squares=state.squares + more), observation]
        scatter = self._by_place(
            [
                b.scatter(sums[b.equation], means[b.equation], covariances.get(b))
                for b in self._noisy
            ]
        )
        return np.concatenate(parts + [noise.fitted(belief, scatter) for noise in self._noises])

    def _noise_terms(self, q: Floats) -> NoiseTerms:
        structure, size = self._structure, self._structure.n_states
        own = np.diag(by_equation(structure, structure.sources, -1)[1][STATE])
        terms = NoiseTerms(np.zeros((0, size)), np.zeros(0), np.zeros(0))
        for noise, part in zip(self._noises, self._parts(q)[1], strict=True):
            if isinstance(noise, Variances):
                used, load = np.isin(noise.places, own), noise.c * noise.moments(part)[3]
                pools = (noise.places[used, None] == own).astype(float)
                terms = NoiseTerms(pools, -noise.a[used], load[used])
            elif np.array_equal(np.diag(noise.places), own):
                load = noise.rate * noise.mean_variances(noise.split(part))
                return NoiseTerms(np.eye(size), noise.power, load, whole=True)
        return terms

    def _bound(self, q: Floats, sums: list[Sums]) -> float:
        """The ELBO, up to a constant and the entropy of the q(states) that gave the sums."""
        try:
            belief = self.belief(q)
        except np.linalg.LinAlgError:
            return -math.inf
        misfit = belief.excess
        for blocks in self._blocks:
            number, covariance = blocks.equation, belief.covariances.get(blocks)
            noise = blocks.of_noise(belief.noises[number])
            scatter = blocks.scatter(sums[number], belief.means[number], covariance)
            misfit += np.vdot(inverse(noise), scatter).item()
            misfit += float(blocks.counts @ log_determinant(noise))
        return -misfit / 2 - belief.divergence

    def standard_error(self, q: Floats) -> float:
        """A stationary start's nodes leave some, which other sets of nodes show."""
        if self._start is None:
            return 0.0
        self.expect(q)
        sums, bounds = self._pass.sums(self.belief(q)), []
        for seed in range(_OTHER_NODES + 1):
            other = copy.copy(self)
            other._place_nodes(seed)
            bounds.append(other._bound(q, sums))
        return math.hypot(np.std([b for b in bounds if math.isfinite(b)]), self._share_error)

    def findings(self, q: Floats) -> list[Finding]:
        family, centre, (first, last) = self.family, self.centre(q), self._parts(q)
        times = narrowness.of_offsets(family, centre, self.belief(q), self._prior)
        if self._noises and isinstance(lone := self._noises[0], Variances):
            times += narrowness.of_variances(family, centre, lone, last[0])
        found = narrowness.findings(family, times)
        if self._stable and self._stable.is_cramped(first[0]):
            text = (
                "The data press the transition against the limit of a stationary model, where "
                "variational Bayes cannot follow. Difference trending series, or use `sample`."
            )
            found.append(problem(text))
        return found

    def around(self, parameters: Floats) -> Floats:
        return np.concatenate([factor.around(parameters) for factor in self._all])

    def centre(self, q: Floats) -> Floats:
        parameters = self.belief(q).parameters.copy()
        if stable := self._stable:
            parameters[stable.blocks.places] = stable.typical(self._parts(q)[0][0])
        return parameters

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        drawn, parts = np.tile(self._structure.template, (size, 1)), np.split(q, self._cuts)
        log_q = sum(f.draw(part, drawn, rng) for f, part in zip(self._all, parts, strict=True))
        return drawn, np.array([self._prior.log_density(row) for row in drawn]) - log_q
