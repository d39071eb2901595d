"""python -m benchmarks.speed [WORD ...]

Times rvtool beside the peers on PATH, in CPU seconds with one worker, and writes work/speed.json.
Only the cases whose names hold every WORD are run.
"""

import functools
import json
import shutil
import sys
from typing import NamedTuple

from benchmarks.timing import RVTOOL, WORK, simulated, timed

NINE = ",".join(f"y{k}" for k in range(1, 10))
COHORTS = {
    "100k": "--samples 100000 --genes 1000 --format pgen,bed --seed 11",
    "20k": "--samples 20000 --genes 2000 --format pgen,bed,vcf --seed 12",
}
GENOTYPES = {"pgen": "--pfile {}", "bed": "--bfile {}", "vcf.gz": "--vcf {}.vcf.gz"}
REGENIE = (
    "regenie --step 2 --ignore-pred --threads 1 --out peer"
    " --phenoFile {0}.pheno.tsv --covarFile {0}.covar.tsv --{1} {0}"
)
SKAT = (
    " --bsize 8 --vc-tests skat --vc-MACthr 0 --aaf-bins 0.01 --vc-maxAAF 0.01"
    " --anno-file {0}.anno --set-list {0}.setlist --mask-def all.masks"
)
PEERS = {
    "regenie SKAT, 9 traits": f"{REGENIE}{SKAT} --phenoColList {NINE}",
    "regenie SKAT, binary": f"{REGENIE}{SKAT} --phenoColList case --bt --firth --approx",
    "regenie variants, 9 traits": f"{REGENIE} --bsize 400 --minMAC 5 --phenoColList {NINE}",
    "bcftools view -Ou": "bcftools view -Ou {0}.vcf.gz",
}


class Case(NamedTuple):
    command: str
    cohort: str
    format: str
    peer: str
    target: float

    def __str__(self):
        return f"{self.command.replace(f' --pheno-name {NINE}', '')}, {self.cohort}, .{self.format}"


MULTISKAT = f"multiskat --pheno-name {NINE}"
CASES = [
    *(Case(MULTISKAT, "100k", kind, "regenie SKAT, 9 traits", 10) for kind in ("pgen", "bed")),
    *(Case(MULTISKAT, "20k", kind, "regenie SKAT, 9 traits", 2) for kind in ("pgen", "bed")),
    Case(MULTISKAT, "20k", "vcf.gz", "bcftools view -Ou", 1),
    Case("kbac --pheno-name case", "100k", "pgen", "regenie SKAT, binary", 10),
    Case("regtest --pheno-name y1 --method ridge,pcr", "100k", "pgen", "regenie SKAT, 9 traits", 5),
    Case("regtest --pheno-name y1", "100k", "pgen", "regenie SKAT, 9 traits", 1),
    Case(f"mtaf --pheno-name {NINE}", "100k", "pgen", "regenie variants, 9 traits", 5),
    Case("pomskat --pheno-name grade", "100k", "pgen", "regenie SKAT, binary", 10),
]


@functools.cache
def peer_seconds(peer, cohort, kind):
    if not shutil.which(program := PEERS[peer].split()[0]):
        print(f"{program} is not on PATH", file=sys.stderr)
        return None
    (WORK / "all.masks").write_text("all lof,missense,synonymous\n")
    return timed(PEERS[peer].format(cohort, kind), [f"{cohort}.{kind}"]).cpu


def measure(case):
    cohort = simulated(case.cohort, COHORTS[case.cohort])
    grouping = "" if case.command.startswith("mtaf") else f"--anno-file {cohort}.anno --mask all"
    command = (
        f"{RVTOOL} {case.command} {GENOTYPES[case.format].format(cohort)} --pheno {cohort}.pheno.tsv "
        f"--covar {cohort}.covar.tsv {grouping} --jobs 1 --no-plots --quiet --out own"
    )
    # The median of three, so that a first run's compiling does not count.
    own = sorted(timed(command, [f"{cohort}.{case.format}"]) for _ in range(3))[1]
    peer = peer_seconds(case.peer, cohort, case.format)
    return {"case": str(case), **own._asdict(), "peer": case.peer, "peer_cpu": peer, "target": case.target}


def main():
    results = []
    print("| case | CPU s | peak MB | peer | its CPU s | ratio | target |\n|---|---|---|---|---|---|---|")
    for case in CASES:
        if all(word in str(case) for word in sys.argv[1:]):
            results.append(row := measure(case))
            peer = (
                f"{row['peer_cpu']:.1f} | {row['peer_cpu'] / row['cpu']:.1f}"
                if row["peer_cpu"]
                else "not found | "
            )
            print(
                f"| {case} | {row['cpu']:.1f} | {row['peak_mb']:.0f} | {case.peer} | {peer} | {case.target:g} |",
                flush=True,
            )
    (WORK / "speed.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
