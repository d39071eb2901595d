"""PLINK's .bed and .pgen filesets: the sample and variant tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rvtool.arrays import Array
from rvtool.errors import DataError
from rvtool.genome import FEMALE, MALE, UNKNOWN
from rvtool.genotypes.bed import BedStore
from rvtool.genotypes.pgen import PgenStore
from rvtool.genotypes.reader import Address, Pass, Record, Request, Store
from rvtool.text import bad_line, lines

SEXES = {"1": MALE, "M": MALE, "m": MALE, "2": FEMALE, "F": FEMALE, "f": FEMALE}


class PlinkFile:
    def __init__(self, prefix: Path, suffixes: tuple[str, str, str], joined_ids: bool = False) -> None:
        stem = str(prefix.with_suffix("")) if prefix.suffix in suffixes and prefix.is_file() else str(prefix)
        self.path, self.variant_path, sample_path = (Path(stem + suffix) for suffix in suffixes)
        if not self.variant_path.exists() and Path(f"{self.variant_path}.zst").exists():
            self.variant_path = Path(f"{self.variant_path}.zst")
        self.paths = [self.path, self.variant_path, sample_path]
        for path in self.paths:
            if not path.is_file():
                raise DataError(f"{path}: no such file")
        self.samples, sex = _read_samples(sample_path, False)
        if joined_ids and len(set(self.samples)) < len(self.samples):
            self.samples, sex = _read_samples(sample_path, True)
        self.sex: Array | None = sex if sex.any() else None
        self.meta: list[str] = []
        self.columns = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
        contigs = set()
        for _, line in lines(self.variant_path):
            if line[0] != "#":
                contigs.update(line.split(None, 1)[:1])
            elif line.startswith("#CHROM"):
                self.columns = line[1:].split()
            else:
                self.meta.append(line.rstrip())
        self.contigs = sorted(contigs)
        if absent := {"POS", "ID", "REF", "ALT"}.difference(self.columns):
            raise DataError(f"{self.variant_path} has no {min(absent)} column")

    def passes(self, request: Request, n_parts: int) -> Sequence[Pass]:
        if request.options.min_gq or request.options.min_dp:
            raise DataError(f"{self.path} holds no GQ or DP values; --min-gq and --min-dp need a VCF")
        if request.options.dosage and self.path.suffix == ".bed":
            raise DataError(f"{self.path} holds no dosages; --dosage needs a VCF or a .pgen")
        return [_PlinkPass(self.path, self.variant_path, self.columns, request)]


def _read_samples(path: Path, joined_ids: bool) -> tuple[list[str], Array]:
    id_column, sex_column, width = 1, 4, 5
    samples, sexes = [], []
    for number, line in lines(path):
        fields = line.split()
        if line.startswith(("#FID", "#IID")):
            names = [name.lstrip("#").upper() for name in fields]
            if "IID" not in names:
                raise bad_line(path, number, "an IID column", line)
            id_column, width = names.index("IID"), len(names)
            sex_column = names.index("SEX") if "SEX" in names else -1
        elif fields and line[0] != "#":
            if len(fields) < width:
                raise bad_line(path, number, f"at least {width} fields", line)
            samples.append(f"{fields[0]}_{fields[id_column]}" if joined_ids else fields[id_column])
            sexes.append(SEXES.get(fields[sex_column], UNKNOWN) if sex_column >= 0 else UNKNOWN)
    return samples, np.array(sexes, np.int8)


class _PlinkPass:
    def __init__(self, path: Path, variant_path: Path, columns: list[str], request: Request) -> None:
        self.path, self.variant_path, self.columns, self.request = path, variant_path, columns, request
        self.n_alleles: list[int] = []
        self.haploid_samples: dict[str, Array] = {}

    def records(self) -> Iterator[Record]:
        pos, name, ref, alt = (self.columns.index(column) for column in ("POS", "ID", "REF", "ALT"))
        status, info = (self.columns.index(c) if c in self.columns else 0 for c in ("FILTER", "INFO"))
        width = len(self.columns)
        for number, line in lines(self.variant_path):
            fields = line.rstrip("\n").split("\t") if info and "\t" in line else line.split()
            if line[0] == "#" or not any(fields):
                continue
            if len(fields) != width or not fields[pos].isdecimal() or len(fields[pos]) > 18:
                raise bad_line(self.variant_path, number, " ".join(self.columns), line)
            alts = fields[alt].split(",")
            self.n_alleles.append(len(alts) + 1)
            yield Record(
                fields[0],
                int(fields[pos]),
                fields[name],
                fields[ref],
                alts,
                fields[status] if status else ".",
                fields[info] if info else ".",
            )

    def keep(self, record: Record, alleles: Sequence[int]) -> tuple[list[Address], bool]:
        return [(len(self.n_alleles) - 1, allele + 1) for allele in alleles], False

    def store(self) -> Store:
        if self.path.suffix == ".bed":
            if max(self.n_alleles, default=2) > 2:
                raise DataError(f"{self.variant_path} lists several ALT alleles, which a .bed cannot hold")
            return BedStore(self.path, len(self.n_alleles), self.request.position)
        return PgenStore(self.path, self.n_alleles, self.request.position, self.request.options.dosage)
