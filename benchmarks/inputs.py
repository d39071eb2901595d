"""python -m benchmarks.inputs

How the cost of reading grows: a GT:AD:DP:GQ:PL VCF, and annotation files of up to a million variants.
"""

import numpy as np
import pysam

from benchmarks import cohorts
from benchmarks.timing import RVTOOL, WORK, timed

SAMPLES = 2000
HEADER = (
    "##fileformat=VCFv4.2\n"
    '##INFO=<ID=CSQ,Number=.,Type=String,Description="Format: Allele|Consequence|SYMBOL|Feature|BIOTYPE">\n'
    "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
)
TERMS = ("stop_gained", "missense_variant", "missense_variant", "synonymous_variant")


def site(index):
    """Three transcripts a variant, and 100 variants a gene."""
    entries = (f"G|{TERMS[(index + k // 2) % 4]}|GENE{index // 100}|T{k}|protein_coding" for k in range(3))
    return f"1\t{10 * index + 10}\t.\tA\tG\t.\tPASS\tCSQ={','.join(entries)}"


def write_rich_vcf(name, n_records):
    rng = np.random.default_rng(0)
    depths = rng.integers(8, 70, 500).tolist()
    calls = np.array(
        [f"0/0:{d},0:{d}:{min(99, 3 * d)}:0,{3 * d},{37 * d + k % 40}" for k, d in enumerate(depths)], object
    )
    with pysam.BGZFile(str(WORK / name), "wb", index=None) as file:
        file.write("\t".join([HEADER, "FORMAT", *(f"S{k + 1}" for k in range(SAMPLES))]).encode() + b"\n")
        for index in range(n_records):
            row = rng.choice(calls, SAMPLES)
            row[rng.integers(0, SAMPLES, min(rng.zipf(1.7), 30))] = "0/1:14,12:26:99:350,0,410"
            file.write("\t".join([site(index), "GT:AD:DP:GQ:PL", *row]).encode() + b"\n")


def main():
    cohort = cohorts.cohort("2k")
    scan = f"{RVTOOL} multiskat --pheno {cohort}.pheno.tsv --pheno-name y1 --jobs 1 --no-plots --quiet --out own --vcf"
    print("| input | size | CPU s | peak MB |\n|---|---|---|---|")

    def report(what, size, options):
        timing = timed(f"{scan} {options}")
        print(f"| {what} | {size:,} | {timing.cpu:.1f} | {timing.peak_mb:.0f} |", flush=True)

    for n_records in (100, 5000, 20_000):
        write_rich_vcf(f"rich{n_records}.vcf.gz", n_records)
        timed(f"{scan} rich100.vcf.gz")  # compile
        for options in ("", "--min-gq 20 --min-dp 5"):
            report(f"GT:AD:DP:GQ:PL records {options}", n_records, f"rich{n_records}.vcf.gz {options}")
    for size in (250_000, 1_000_000):
        with (WORK / "sites.vcf").open("w") as sites, (WORK / "sites.anno").open("w") as anno:
            sites.write(f"{HEADER}\n")
            sites.writelines(f"{site(index)}\n" for index in range(size))
            anno.writelines(
                f"1:{10 * index + 10}:A:G GENE{index // 100} {TERMS[index % 4]}\n" for index in range(size)
            )
        for option in ("--annotations sites.vcf", "--anno-file sites.anno"):
            report(f"variants in {option.split()[0]}", size, f"rich100.vcf.gz {option}")


if __name__ == "__main__":
    main()
