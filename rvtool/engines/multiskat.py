"""Multi-SKAT: rare variants against several continuous traits (Dutta et al. 2019).

    Q = trace(S' Sigma_G S V^-1 Sigma_P V^-1)        equation 4

S = G'R holds the scores (variants x traits) and V is the covariance of the residuals R. Sigma_G is WW
for SKAT and W11'W for the burden test. Under the null Q is a mixture of chi-squares, whose weights are
the products of an eigenvalue on the genotype side with one on the trait side.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from rvtool.arrays import Array
from rvtool.engines.trait_kernels import DEFAULT_KERNELS, TraitKernels
from rvtool.stats.block import Block
from rvtool.stats.copula import log_min_p
from rvtool.stats.linear import as_columns, column_names, fit_linear
from rvtool.stats.mixture import TailCurve, eigenvalues, log_tail
from rvtool.stats.permutation import PermutationNull, ResidualPool
from rvtool.stats.pvalue import PValue, as_probability
from rvtool.stats.resample import tail_probability

SPREAD_TOLERANCE = 0.15  # carriers whose log variance is further than this from the cohort's are resampled


@dataclass(frozen=True)
class MultiSkatResult:
    """`q` and `log_p` are keyed like "skat_hom" and "burden_het"; `log_p` also has the copula's
    "minp_skat", "minp_burden" and "minp_com". `p` is the p-value to report."""

    p: PValue
    q: dict[str, float]
    log_p: dict[str, float]

    def row(self) -> dict[str, float]:
        return {f"p_{name}": as_probability(value) for name, value in self.log_p.items()}


class MultiSkat:
    """The null model, fitted once; `test` then takes one gene at a time.

    Parameters
    ----------
    traits : samples x traits, or one trait as a vector
    covariates : samples x covariates, without the intercept
    kernels : names from hom, het, phc, pcsel and v2; or a mapping from name to a traits x traits
        matrix, with None for a built-in kernel
    transform : "rint", "rint-residuals" or "none"
    refine_below : resample when the copula's p-value is below this; 0 never resamples
    trait_names, covariate_names : for messages
    """

    def __init__(
        self,
        traits: ArrayLike,
        covariates: ArrayLike | None = None,
        *,
        kernels: Sequence[str] | Mapping[str, ArrayLike | None] = DEFAULT_KERNELS,
        transform: str = "rint",
        refine_below: float = 0.05,
        trait_names: Sequence[str] = (),
        covariate_names: Sequence[str] = (),
    ) -> None:
        values = as_columns(traits, "traits")
        design = as_columns(covariates, "covariates", len(values))
        null = fit_linear(values, design, transform, column_names(trait_names, values))
        self.kernels = TraitKernels(null.correlation, kernels)
        self.refine_below = refine_below
        whitened = null.residuals @ self.kernels.whiten
        self.n_traits = whitened.shape[1]
        self.notes: list[str] = []
        self.table = np.hstack([whitened, null.basis])
        if refine_below > 0:
            spreads = np.hstack([null.residuals, whitened])
            self.pool = ResidualPool.of(
                whitened, spreads, null.basis, design, column_names(covariate_names, design)
            )
            self.notes = self.pool.notes
            self.burden_curves = [TailCurve(weights) for weights in self.kernels.eigenvalues]
            # Each kernel's expected statistic in each stratum, relative to the whole cohort.
            cohort = self.kernels.of_squares(np.eye(self.n_traits))
            self.spread = np.array([self.kernels.of_squares(part) / cohort for part in self.pool.covariances])
        tests = [f"{side}_{name}" for side in ("skat", "burden") for name in self.kernels.names]
        self.tests = (*tests, "minp_skat", "minp_burden", "minp_com")
        self.columns = tuple(f"p_{name}" for name in self.tests)

    def test(self, block: Block, *, seed: int = 0) -> MultiSkatResult:
        block.check(len(self.table))
        projected = block.project(self.table) * block.weight[:, None]
        scores, fit = projected[:, : self.n_traits], projected[:, self.n_traits :]
        gram = block.gram() * np.outer(block.weight, block.weight)
        covariance = gram - fit @ fit.T
        spectrum = eigenvalues(covariance, np.trace(gram))
        with_burden = covariance.sum(axis=0)
        burden_variance = with_burden.sum()
        has_burden = burden_variance > 1e-10 * gram.sum()

        stacked = np.vstack([scores, scores.sum(axis=0) * has_burden]).T[:, :, None]
        q = self._statistics(stacked)[:, 0]
        sides = (spectrum, np.array([burden_variance if has_burden else spectrum[0]]))
        mixtures = [np.outer(side, own).ravel() for side in sides for own in self.kernels.eigenvalues]
        log_p = np.array([log_tail(value, weights) for value, weights in zip(q, mixtures)])

        tau = self.kernels.null_tau(spectrum, with_burden @ with_burden / sides[1][0])
        half = len(self.kernels.names)
        omnibus = [log_min_p(log_p[part], tau[part, part]) for part in np.s_[:half, half:, :]]
        p = PValue(omnibus[-1], "copula")
        if self.refine_below > 0 and (p.log < math.log(self.refine_below) or self._spread_differs(block)):
            p = self._resample(block, mixtures, -p.log, spectrum[0], seed)
        return MultiSkatResult(
            p, dict(zip(self.tests, q.tolist())), dict(zip(self.tests, log_p.tolist() + omnibus))
        )

    def _statistics(self, scores: Array) -> Array:
        """Q for SKAT with each kernel, then for burden, from scores whose last variant is the burden."""
        return np.vstack([self.kernels.statistics(scores[:, :-1]), self.kernels.statistics(scores[:, -1:])])

    def _spread_differs(self, block: Block) -> bool:
        """Whether the carriers' traits vary so much more or less than the cohort's that the copula is off."""
        if len(self.spread) == 1:
            return False
        sample, variant, dosage = block.called().entries()
        share = np.bincount(
            self.pool.stratum_of[sample], (dosage * block.weight[variant]) ** 2, len(self.spread)
        )
        return bool(np.abs(np.log(share @ self.spread / share.sum())).max() > SPREAD_TOLERANCE)

    def _resample(self, block: Block, mixtures: list[Array], depth: float, top: float, seed: int) -> PValue:
        """The permutation p-value of the smallest analytic p-value."""
        half = len(mixtures) // 2
        curves = [TailCurve(weights) for weights in mixtures[:half]] + self.burden_curves
        burden_variance = mixtures[half][0] / self.kernels.eigenvalues[0][0]

        def deepest(coordinates: Array, minor: Array) -> Array:
            q = self._statistics(coordinates)
            q[:half] += self.kernels.of_squares(minor)[:, None]
            q[half:] /= burden_variance
            return np.max([curve(values) for curve, values in zip(curves, q)], axis=0)

        null = PermutationNull(self.pool, block, depth, top).with_statistic(deepest)
        return tail_probability(null, null.observed, seed, tolerance=1e-5)
