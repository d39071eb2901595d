"""python -m benchmarks.sage

`rvtool mtaf` on a study the size of the MTAF paper's: 3,557 people, 560,218 common variants, and 6 continuous
and 12 binary traits. It reports wall time on two workers, plots included.
"""

import numpy as np

from benchmarks.timing import RVTOOL, WORK, timed
from rvtool.genotypes.bed import MAGIC

N, N_VARIANTS = 3557, 560_218


def write_study(rng):
    (WORK / "sage.fam").write_text("".join(f"S{i} S{i} 0 0 0 -9\n" for i in range(N)))
    sites = (f"{1 + 22 * j // N_VARIANTS} rs{j} 0 {5000 * (j % 25_465) + 1} G A\n" for j in range(N_VARIANTS))
    (WORK / "sage.bim").write_text("".join(sites))
    with (WORK / "sage.bed").open("wb") as bed:
        bed.write(MAGIC)
        for first in range(0, N_VARIANTS, 2000):
            counts = rng.binomial(2, rng.uniform(0.01, 0.5), (1 << 16, 4))
            codes = np.where(rng.random(counts.shape) < 0.002, 1, np.array([3, 2, 0])[counts])
            packed = (codes @ [1, 4, 16, 64]).astype(np.uint8)
            bed.write(
                packed[
                    rng.integers(0, 1 << 16, (min(2000, N_VARIANTS - first), (N + 3) // 4), np.uint16)
                ].data
            )
    sex, race = rng.random((2, N, 1)) < np.array([0.5, 0.3])[:, None, None]
    latent = 0.3 * sex + 0.3 * race + 0.7 * rng.normal(size=(N, 1)) + 0.7 * rng.normal(size=(N, 18))
    table = np.hstack([sex, race, np.exp(latent[:, :6] / 2), latent[:, 6:] > np.linspace(0, 2, 12)])
    rows = (f"S{i} " + " ".join(f"{value:g}" for value in row) + "\n" for i, row in enumerate(table))
    (WORK / "sage.tsv").write_text(f"IID sex race {' '.join(f't{k}' for k in range(18))}\n{''.join(rows)}")


if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    if not (WORK / "sage.tsv").exists():
        write_study(np.random.default_rng(0))
    timing = timed(
        f"{RVTOOL} mtaf --bfile sage --pheno sage.tsv --covar-name sex,race --jobs 2 --quiet --out own",
        ["sage.bed"],
    )
    print(f"{timing.wall:.0f} s")
