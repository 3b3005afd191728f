"""Joint draws of the missing cells of a switching regression, given the path of the states."""

import numpy as np
from numpy.random import Generator
from scipy.linalg import solveh_banded

from pplatent._families.mixture.markov.regression import AR, CELLS, RegressionEmission, step_numbers
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints


class RegressionGaps:
    """For the Gaussian `cells` (T, D) of some series. It keeps only the `steps` that gaps touch.

    A cell enters its own step's equation and, as a lag, later ones. Given the path, the gaps before
    a series' last observed cell are thus jointly Gaussian, with a banded precision. Those after it
    are simulated forwards, which stays accurate even if the regression is explosive.
    """

    def __init__(self, emission: RegressionEmission, cells: Floats, exog: Floats, starts: Ints):
        self._emission, order, size = emission, emission.options[AR], cells.shape[1]
        centres, spreads = (np.array(emission.options[name]) for name in ("centres", "spreads"))
        self._centre = centres[:size] if order else np.zeros(size)
        self._exog_sd = spreads[order * size :]
        every, numbers, missing = np.arange(len(cells)), step_numbers(starts), np.isnan(cells)
        last = np.maximum.reduceat(np.where(missing.all(axis=1), -1, every), starts[:-1])
        has_equation = (numbers >= order) & ~np.isnan(exog).any(axis=1)
        ahead = np.where(
            numbers >= order,
            every - np.maximum(np.repeat(last, np.diff(starts)), every - numbers - 1),
            0,
        )
        window, has_gap = every[:, None] - np.arange(order + 1), missing.any(axis=1)
        is_touched = (numbers >= order) & has_gap[np.maximum(window, 0)].any(axis=1)
        self.steps = np.union1d(window[is_touched], every[has_gap])
        self._cells, self._exog = (
            cells[self.steps] - self._centre,
            exog[self.steps] - centres[order * size :],
        )
        self._ahead, self._lags = ahead[self.steps], np.arange(order + 1)
        self._equations = np.flatnonzero((is_touched & has_equation & (ahead <= 0))[self.steps])
        self._unknown = missing[self.steps] & (self._ahead <= 0)[:, None]
        self._is_loose = ~has_equation[self.steps]

    @property
    def size(self) -> int:
        """The values that one draw takes."""
        return (len(self.steps) + 1) * (len(self._lags) * len(self._centre)) ** 2

    def draw(self, draws: Draws, labels: Ints, rng: Generator) -> Floats:
        """(S, steps, D), for the paths (S, steps)."""
        emission, size = self._emission, len(self._centre)
        slopes, each = emission.slopes(draws), np.arange(len(labels))[:, None]
        lagged, by_exog = np.split(slopes, [size * (len(self._lags) - 1)], axis=-1)
        exog = self._exog
        if np.isnan(exog).any():  # as at a skipped date, which later steps need as a lag
            typical = self._exog_sd * rng.standard_normal((len(labels), *exog.shape))
            exog = np.where(np.isnan(exog), typical, exog)
        offsets = (
            draws["means"][each, labels] - self._centre + np.matvec(by_exog[each, labels], exog)
        )
        roots = self._roots(draws)
        cells = np.repeat(np.nan_to_num(self._cells)[None], len(labels), axis=0)
        if self._unknown.any():
            design = np.concatenate([np.broadcast_to(np.eye(size), roots.shape), -lagged], axis=-1)
            own, whiteners = (each, labels[:, self._equations]), np.linalg.inv(roots)
            shifts = np.matvec(whiteners[own], offsets[:, self._equations])
            cells[:, self._unknown] = self._solve((whiteners @ design)[own], shifts, cells[0], rng)
        order = np.argsort(self._ahead, kind="stable")
        for at in np.split(
            order, np.searchsorted(self._ahead[order], np.unique(self._ahead[self._ahead > 0]))
        )[1:]:
            own, past = (each, labels[:, at]), cells[:, at[:, None] - self._lags[1:]]
            noise = np.matvec(roots[own], rng.standard_normal((len(labels), len(at), size)))
            cells[:, at] = (
                offsets[:, at] + np.matvec(lagged[own], past.reshape(*noise.shape[:2], -1)) + noise
            )
        return np.asarray(cells + self._centre)

    def _roots(self, draws: Draws) -> Floats:
        shape = self._emission.shape
        blocks = draws["covariances"].reshape(-1, *shape.blocks)
        if not shape.dense:
            return np.sqrt(shape.variances(blocks))[..., None] * np.eye(shape.n_features)
        whole = (len(blocks), shape.n_components, *blocks.shape[2:])
        return np.broadcast_to(np.linalg.cholesky(blocks), whole)

    def _solve(self, design: Floats, shifts: Floats, known: Floats, rng: Generator) -> Floats:
        """Least squares with noise added to each equation, for all the draws as one band.

        An equation says that design (D, M) times the step's cells and lags is N(shifts, I). A cell
        that has none of its own is taken to vary as its column does.
        """
        n_draws, count = len(design), int(self._unknown.sum())
        numbers = np.where(self._unknown, self._unknown.cumsum().reshape(known.shape) - 1, -1)
        window, width = self._equations[:, None] - self._lags, design.shape[-1]
        places, firsts = numbers[window].reshape(-1, width), count * np.arange(n_draws)[:, None]
        targets = (
            shifts
            + rng.standard_normal(shifts.shape)
            - np.matvec(design, known[window].reshape(-1, width))
        )
        mean, sd = np.array(self._emission.options[CELLS])
        loose = (self._is_loose[:, None] / sd)[self._unknown]
        usual = loose * np.broadcast_to(mean - self._centre, known.shape)[self._unknown]
        right = (loose * (usual + rng.standard_normal((n_draws, count)))).ravel()
        np.add.at(right, firsts + places[places >= 0], np.vecmat(targets, design)[:, places >= 0])
        t, a, b = np.nonzero((places[:, :, None] >= places[:, None]) & (places[:, None] >= 0))
        band = np.zeros((min(width, n_draws * count), n_draws * count))
        band[0] = np.tile(loose**2, n_draws)
        np.add.at(
            band,
            (places[t, a] - places[t, b], firsts + places[t, b]),
            (design.mT @ design)[:, t, a, b],
        )
        solved = right / band[0] if len(band) == 1 else solveh_banded(band, right, lower=True)
        return np.asarray(solved.reshape(n_draws, count))
