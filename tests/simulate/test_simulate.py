from itertools import pairwise
from pathlib import Path

import numpy as np

from rvtool.simulate.genes import Design, count_variants, simulate_genes
from tests.files import Run


def test_the_cohort_looks_like_an_exome():
    design = Design(samples=20_000, genes=60)
    genes = [variants for _, variants in simulate_genes(design)]
    variants, subgroup = [variant for gene in genes for variant in gene], design.subgroup()
    assert len(variants) == count_variants(design)
    assert 0.45 < np.mean([variant.copies.sum() == 1 for variant in variants]) < 0.58
    assert 0.001 < np.mean([len(variant.missing) for variant in variants]) / 20_000 < 0.003
    assert 0.08 < np.mean([subgroup[v.carriers].all() for v in variants if len(v.carriers) > 4]) < 0.25
    assert (
        0.04
        < np.mean([np.isin(b.carriers, a.carriers).all() for gene in genes for a, b in pairwise(gene)])
        < 0.15
    )


def test_the_seed_decides_the_files(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert (
            Run(f"simulate --samples 50 --genes 3 --format bed,bcf --seed {seed}", tmp_path / name).status
            == 0
        )
    a, b, c = (Path(tmp_path / f"{name}.bed").read_bytes() for name in "abc")
    assert a == b != c
    assert not list(tmp_path.glob("*.vcf.gz"))
