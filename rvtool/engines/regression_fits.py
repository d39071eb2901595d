"""The statistics of Xu et al. (2012), as functions of the scores s = G'y (variants x draws).

With G'G = U diag(d) U', the trait's coordinates on the genotypes' principal components are
c = U's / sqrt(d). Ridge, PCR and PLS return the squared correlation of trait and fit, times y'y.
"""

import numpy as np
from scipy.special import betaincc, betaln

from rvtool.arrays import Array
from rvtool.jit import jit


def ridge(coordinates: Array, variances: Array, penalty: float) -> Array:
    """The fit has coordinates h c, with h = d / (d + penalty)."""
    shrinkage, squares = variances / (variances + penalty), coordinates**2
    along, length = (np.array([shrinkage, shrinkage**2], squares.dtype) @ squares).astype(float)
    return along**2 / (length + 1e-300)


def n_components_for(variances: Array, share: float) -> int:
    """The fewest components that hold `share` of the genotype variance, and any that tie with the last."""
    last = variances[np.searchsorted(np.cumsum(variances), share * variances.sum() * (1 - 1e-12))]
    return int((variances >= last * (1 - 1e-9)).sum())


@jit
def pls(coordinates: Array, variances: Array, share: float) -> Array:
    """Components until they hold `share` of the genotype variance. Each is d * residual, orthogonalised.

    `coordinates` is draws x components here.
    """
    m = len(variances)
    explained, components, left = np.zeros(len(coordinates)), np.empty((m, m)), np.empty(m)
    for draw in range(len(coordinates)):
        left[:], wanted = coordinates[draw], share * variances.sum() * (1 - 1e-12)
        for count in range(m):
            own = components[count]
            for k in range(m):
                own[k] = variances[k] * left[k]
            for earlier in components[:count]:
                overlap = 0.0
                for k in range(m):
                    overlap += own[k] * earlier[k]
                for k in range(m):
                    own[k] -= overlap * earlier[k]
            length = fit = held = unexplained = 0.0
            for k in range(m):
                length, fit, held = (
                    length + own[k] ** 2,
                    fit + own[k] * left[k],
                    held + variances[k] * own[k] ** 2,
                )
            if length == 0:
                break
            scale = length**-0.5
            for k in range(m):
                own[k] *= scale
                left[k] -= fit * scale * own[k]
                unexplained += left[k] ** 2
            explained[draw] += fit * fit / length
            wanted -= held / length
            if wanted <= 0 or unexplained < 1e-9 * explained[draw]:
                break
    return explained


def f_test_depth(size: Array, explained: Array, total: float, degrees: int) -> Array:
    """-log of the F-test p-value of a model with `size` predictors; 0 for the empty model."""
    a, b = np.maximum(size, 1) / 2, np.maximum(degrees - size, 1) / 2
    share = (explained / total).clip(1e-300, 1 - 1e-12)
    p = betaincc(a, b, share)
    leading_term = b * np.log1p(-share) + (a - 1) * np.log(share) - np.log(b) - betaln(a, b)
    return np.where(size > 0, -np.where(p > 1e-290, np.log(p.clip(1e-290)), leading_term), 0.0)


def frequency_classes(maf: Array, limit: float) -> tuple[Array, Array]:
    """The distinct MAFs up to `limit`, and which variants are at most each: thresholds x variants."""
    thresholds = np.unique(maf[maf <= limit].round(12))
    return thresholds, (maf.round(12) <= thresholds[:, None]).astype(float)
