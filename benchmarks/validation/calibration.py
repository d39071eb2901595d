"""The calibration standard, through the Python API at default options.

Bulk: false positives at 1e-2 and 1e-3 are at most 1.25 times nominal and at least 0.7 times an exact
test's, each allowing two standard errors. Tail: a p-value near 2.5e-6 is within a factor of 1.5 of the
share of plain permutations that reach it, or of draws from the true model, or of the exact permutation p-value.
"""

import zlib
from collections import defaultdict

import numpy as np

from benchmarks.validation import cohorts, permutations
from benchmarks.validation.verdict import Verdict

LEVELS = np.array([1e-2, 1e-3])
N_GENES = 100


def _rng(scenario, stream):
    return np.random.default_rng([zlib.crc32(str(scenario).encode()), stream])


def _groups(scenario):
    return (cohorts.SUBGROUP & scenario.ancestry).astype(int)


def bulk(scenario, n_tests):
    rng = _rng(scenario, 0)
    genes = scenario.genes(rng, N_GENES)
    blocks = [scenario.prepare(gene) for gene in genes]
    rates = defaultdict(list)
    for _ in range(max(2, min(n_tests, scenario.most_tests) // N_GENES)):
        trait = scenario.trait(rng)
        model, results = scenario.fit(trait), []
        uncalled = scenario.uncalled(rng, trait, (cohorts.N, 8))
        for gene, block in zip(genes, blocks):
            if uncalled is not None:  # sites share eight patterns of missing calls, as neighbouring exons do
                block = scenario.prepare(np.where(uncalled[:, np.arange(gene.shape[1]) % 8], np.nan, gene))
            if block.n_variants:
                results.append(scenario.p_values(model, block, int(rng.integers(2**62))))
        for column in results[0]:
            rates[column].append(
                (np.array([[result[column]] for result in results]) <= LEVELS).mean(axis=0) / LEVELS
            )
    exact = exact_size(scenario, rng) if scenario.discrete and "common" not in scenario.detail else np.ones(2)
    return [
        judge(f"bulk {column}: {scenario}", own, len(own) * N_GENES, exact) for column, own in rates.items()
    ]


def judge(name, rates, n_tests, exact, levels=LEVELS):
    """`rates` holds each replicate's false positives over nominal, and `exact` an exact test's."""
    ratio = np.mean(rates, axis=0)
    error = np.maximum(np.std(rates, axis=0) / np.sqrt(len(rates)), np.sqrt(exact / (levels * n_tests)))
    passed = (ratio - 2 * error <= 1.25).all() and (ratio + 2 * error >= 0.7 * exact).all()
    found = "; ".join(
        f"{level:g}: {value:.2f} ± {se:.2f}" + (f" (exact {size:.2f})" if size < 1 else "")
        for level, value, se, size in zip(levels, ratio, error, exact)
    )
    return Verdict(f"{name} ({n_tests} tests)", found, bool(passed))


def exact_size(scenario, rng):
    """The share of each level that an exact permutation test of such genes can spend."""
    sizes = []
    for index, mac in enumerate(np.geomspace(5, 500, 24).round().astype(int)):
        gene = cohorts.rare_gene(rng, mac, scenario.ancestry and index % 2 == 0, disjoint=True)
        values, statistic = scenario.plain_statistic(scenario.trait(rng), gene)
        batches, _ = permutations.draws(rng, gene, values, _groups(scenario), 60_000)
        drawn = np.sort(np.concatenate([statistic(sums) for sums, _ in batches]))
        p = 1 - np.searchsorted(drawn, drawn - 1e-9 * np.abs(drawn)) / len(drawn)
        sizes.append((p[:, None] <= LEVELS).mean(axis=0) / LEVELS)
    return np.mean(sizes, axis=0)


def tail(scenario, n_draws, level=2.5e-6):
    rng, found, passed = _rng(scenario, 1), [], True
    for gene in scenario.tail_genes(rng):
        trait, groups = scenario.tail_trait(rng), _groups(scenario)
        uncalled = scenario.uncalled(rng, trait, (cohorts.N, 1))
        if uncalled is not None:  # called at all of the gene's sites or at none, so that permuting is exact
            gene, groups = np.where(uncalled, np.nan, gene), groups + 2 * uncalled[:, 0]
            gene = gene[:, np.nansum(gene, axis=0) > 0]
        values, statistic = scenario.plain_statistic(trait, gene)
        ratios = []
        if scenario.detail == "common":
            arrangements = permutations.convolved_arrangement_at(rng, level, gene[:, 0], trait, groups)
        elif scenario.method == "pomskat" and scenario.ancestry and trait.max() > 1:
            # Permuting fixes the subgroup's count at every level, which the proportional-odds model does not.
            ((order, _),) = permutations.arrangements_at(
                rng, level, gene, values, groups, statistic, n_draws // 5
            )
            own, weights = cohorts.SUBGROUP, scenario.prepare(gene).weight
            arrangements = [
                (order, permutations.independent_tail(rng, gene[own], trait[order][own], weights, n_draws))
            ]
        else:
            arrangements = permutations.arrangements_at(rng, level, gene, values, groups, statistic, n_draws)
        for column, (order, exact) in zip(scenario.columns, arrangements, strict=True):
            ratios.append(scenario.p_value(trait[order], gene, column) / exact)
        passed &= all(1 / 1.5 <= ratio <= 1.5 for ratio in ratios)
        found.append(
            f"MAC {np.nansum(gene):.0f}: {', '.join(f'{ratio:.2f}' for ratio in ratios)} of {exact:.1e}"
        )
    return [Verdict(f"tail: {scenario}", "; ".join(found), bool(passed))]
