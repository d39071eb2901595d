"""The calibration standard's cohorts: 5,000 people, with or without a 10% subgroup that differs."""

import numpy as np
from scipy import special

N = 5000
N_TRAITS = 5
SUBGROUP = np.arange(N) < N // 10
SHIFT, SPREAD, LOG_ODDS = 0.5, 1.25, 0.7
SPLITS = {"1:1": (0.5,), "1:99": (0.99,), "40/30/20/10": (0.4, 0.7, 0.9), "90/7/2/1": (0.9, 0.97, 0.99)}


def covariates(ancestry):
    return SUBGROUP[:, None].astype(float) if ancestry else None


def rare_gene(rng, mac, private, disjoint=False):
    """`mac` minor alleles over variants of which about half are singletons. A private gene's are in the subgroup."""
    people = rng.permutation(N // 10 if private else N)
    columns, used = [], 0
    while used < mac:
        count = min(int(rng.zipf(1.7)), mac - used, 20 if private else 100)
        column = np.zeros(N, np.float32)
        column[people[used : used + count] if disjoint else rng.choice(people, count, replace=False)] = 1
        columns.append(column)
        used += count
    return np.column_stack(columns)


def rare_genes(rng, count, ancestry):
    """Genes of 5 to 500 minor alleles. With ancestry, every other one is private to the subgroup."""
    sizes = np.geomspace(5, 500, count).round().astype(int)
    return [rare_gene(rng, mac, ancestry and index % 2 == 0) for index, mac in enumerate(sizes)]


def linked_variants(rng, n, frequencies, correlation):
    """Genotypes cut from an autoregressive normal. `frequencies` may have a row for each person."""
    latent = rng.normal(size=(n, frequencies.shape[-1]))
    for j in range(1, latent.shape[1]):
        latent[:, j] = correlation * latent[:, j - 1] + np.sqrt(1 - correlation**2) * latent[:, j]
    cuts = special.ndtri([(1 - frequencies) ** 2, 1 - frequencies**2])
    return ((latent > cuts[0]).astype(np.float32) + (latent > cuts[1])).astype(np.float32)


def common_genes(rng, count, ancestry):
    """Genes of 1 to 6 linked common variants, 1.5 times as frequent in the subgroup."""
    boost = np.where(SUBGROUP & ancestry, 1.5, 1)[:, None]
    return [
        linked_variants(rng, N, boost * rng.uniform(0.02, 0.3, 1 + index % 6), 0.5) for index in range(count)
    ]


def continuous_traits(rng, shape, ancestry, n_traits=N_TRAITS):
    """Traits correlated 0.5: "normal", "log-normal" or multivariate "t(5)"."""
    noise = (rng.normal(size=(N, n_traits)) + rng.normal(size=(N, 1))) / np.sqrt(2)
    if shape == "t(5)":
        noise /= np.sqrt(rng.chisquare(5, (N, 1)) / 3)
    if ancestry:
        noise[SUBGROUP] = SHIFT + SPREAD * noise[SUBGROUP]
    return np.exp(noise) if shape == "log-normal" else noise


def typical_ordinal_trait(rng, split, ancestry):
    """With each level's expected count in each group, so that permuting draws from the true model."""
    latent = LOG_ODDS * (SUBGROUP & ancestry)
    for members in (SUBGROUP, ~SUBGROUP):
        latent[members] += special.logit((rng.permutation(members.sum()) + 0.5) / members.sum())
    return np.searchsorted(special.logit(SPLITS[split]), latent)


def ordinal_trait(rng, split, ancestry):
    """A draw from the proportional-odds model in which the subgroup has some of each extreme."""
    while True:
        latent = rng.logistic(size=N) + LOG_ODDS * (SUBGROUP & ancestry)
        outcome = np.searchsorted(special.logit(SPLITS[split]), latent)
        if outcome[SUBGROUP].any():
            return outcome
