"""The synthetic cohort in data/reference, and what the methods' authors' R packages give on it."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
import pgenlib

FOLDER = Path(__file__).parent / "data" / "reference"


def read_tsv(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def expected(name):
    return read_tsv(FOLDER / "expected" / f"{name}.tsv")


def columns(file, *names):
    return np.array([[float(row[name]) for name in names] for row in read_tsv(FOLDER / file)])


def traits(*names):
    return columns("pheno.tsv", *names)


def covariates():
    return columns("covar.tsv", "age", "sex", "pc1")


@cache
def variants():
    """Each variant's ALT counts, by ID."""
    ids = [line.split()[1] for line in (FOLDER / "cohort.bim").read_text().splitlines()]
    counts = np.empty((len(ids), 2000), np.int8)
    with pgenlib.PgenReader(bytes(FOLDER / "cohort.bed"), 2000) as reader:
        reader.read_range(0, len(ids), counts)
    return dict(zip(ids, np.where(counts < 0, np.nan, counts)))


def variant_ids(gene):
    return [
        line.split()[1]
        for line in (FOLDER / "cohort.setid").read_text().splitlines()
        if line.split()[0] == gene
    ]


def genotypes(gene):
    return np.column_stack([variants()[name] for name in variant_ids(gene)])


def kinship():
    rows = read_tsv(FOLDER / "kinship.tsv")
    first, second = (np.array([int(row[side][1:]) - 1 for row in rows]) for side in ("id1", "id2"))
    matrix = np.zeros((2000, 2000))
    matrix[first, second] = matrix[second, first] = [float(row["value"]) for row in rows]
    return matrix
