"""Writing small input files, and running the real command line on them."""

import json
import shlex
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from rvtool.cli.main import cli
from tests.reference import read_tsv

N = 200
FORMATS = (
    '##FORMAT=<ID=GT,Number=1,Type=String,Description="">',
    '##FORMAT=<ID=AD,Number=.,Type=Integer,Description="">',
    '##FORMAT=<ID=GQ,Number=1,Type=Integer,Description="">',
    '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">',
    '##FORMAT=<ID=DS,Number=A,Type=Float,Description="">',
)


def info_header(key, description):
    return f'##INFO=<ID={key},Number=.,Type=String,Description="{description}">'


CSQ = info_header("CSQ", "Format: Allele|Consequence|SYMBOL|Gene|BIOTYPE|CANONICAL|LoF|REVEL")


class Run:
    """A finished command and its output files."""

    def __init__(self, arguments, out="out"):
        result = CliRunner().invoke(cli, shlex.split(f"{arguments} --out {out}"), catch_exceptions=False)
        self.status, self.log, self.out = result.exit_code, result.output, out
        assert "Traceback" not in self.log

    def table(self, suffix="tsv"):
        assert self.status == 0, self.log
        return read_tsv(f"{self.out}.{suffix}")

    @property
    def rows(self):
        return self.table()

    @property
    def row(self):
        (row,) = self.rows
        return row

    @property
    def text(self):
        assert self.status == 0, self.log
        return Path(f"{self.out}.tsv").read_text()

    @property
    def record(self):
        return json.loads(Path(f"{self.out}.json").read_text())

    def column(self, name, by="gene"):
        return {row[by]: row[name] for row in self.rows}

    def refuses(self, *words, status=1):
        assert self.status == status, self.log
        message = self.log[self.log.index("Error:") :]
        assert all(word in message for word in words), message
        return True


def write(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return name


def table_lines(columns, separator="\t"):
    return [separator.join(map(str, row)) for row in [columns, *zip(*columns.values())]]


def vcf_lines(samples, records, meta=()):
    header = [
        "#CHROM",
        "POS",
        "ID",
        "REF",
        "ALT",
        "QUAL",
        "FILTER",
        "INFO",
        *["FORMAT"] * bool(samples),
        *samples,
    ]
    return ["##fileformat=VCFv4.2", *FORMATS, *meta, "\t".join(header), *records]


def record(
    pos, carriers=(), *, chrom="1", name=".", ref="A", alt="G", info=".", status=".", keys="GT", rest="0/0"
):
    """A VCF line. `carriers` lists heterozygous samples, or maps samples to their text."""
    calls = carriers if isinstance(carriers, dict) else dict.fromkeys(carriers, "0/1")
    return "\t".join(
        [chrom, str(pos), name, ref, alt, ".", status, info, keys, *(calls.get(i, rest) for i in range(N))]
    )


class Project:
    """200 samples with traits y, z and status, a covariate age, and by default two genes."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.ids = [f"s{i}" for i in range(N)]
        self.columns = {
            "FID": self.ids,
            "IID": self.ids,
            "y": rng.normal(size=N).round(4),
            "z": rng.normal(size=N).round(4),
            "status": rng.integers(0, 2, N),
            "age": rng.integers(30, 70, N),
        }
        self.pheno()
        self.vcf(
            record(100, [0, 1, 2], name="rs1"),
            record(150, [3, 4], name="rs2", ref="AT", alt="A"),
            record(900, [5, 6, 7, 8], name="rs3", chrom="2"),
        )
        write("genes.bed", "1\t0\t500\tG1", "2\t0\t1000\tG2")

    def pheno(self, name="pheno.tsv", separator="\t", **changes):
        columns = {key: value for key, value in (self.columns | changes).items() if value is not None}
        return write(name, *table_lines(columns, separator))

    def vcf(self, *records, meta=(), name="g.vcf"):
        return write(name, *vcf_lines(self.ids, records, meta))

    def run(self, options="--genes genes.bed", command="multiskat", trait="y", genotypes="--vcf g.vcf"):
        """Later options override the defaults here, which let small genes through."""
        bound = "" if "--max-maf" in options else "--max-maf 0.1"
        names = f"--pheno-name {trait}" if trait else ""
        return Run(
            f"{command} {genotypes} --pheno pheno.tsv {names} --min-mac 1 {bound} --no-plots --jobs 1 {options}"
        )
