"""Conditioning on variants: their dosages join the covariates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rvtool.arrays import Array
from rvtool.cohort.covariates import Covariate, design_matrix
from rvtool.cohort.samples import Study
from rvtool.errors import DataError
from rvtool.genome import Genome
from rvtool.genotypes.reader import Store
from rvtool.grouping.listed import ListedGroups
from rvtool.grouping.source import Member
from rvtool.scan.settings import Filters
from rvtool.scan.survey import Variant
from rvtool.text import bad_line, rows


def condition_names(filters: Filters, genome: Genome) -> ListedGroups | None:
    """Each listed variant as a group of its own, so that it is matched as those in set files are."""
    names = list(filters.condition)
    for number, fields in rows(filters.condition_list) if filters.condition_list else ():
        if len(fields) > 1:
            raise bad_line(filters.condition_list, number, "one variant", fields)  # type: ignore[arg-type]
        names += fields
    if filters.condition_list and not names:
        raise DataError(f"{filters.condition_list} lists no variant")
    listed = ListedGroups("--condition", genome)
    for name in dict.fromkeys(names):
        listed.add(name, Member(name, 1))
    return listed if names else None


def conditioned(study: Study, variants: Sequence[Variant], stores: Sequence[Store], analysed: Array) -> Study:
    """A missing call takes the variant's mean dosage."""
    covariates = [Covariate(*own) for own in zip(study.covariate_names, study.covariates.T)]
    for variant in variants:
        calls, dosage = stores[variant.store].read([variant.address]), np.zeros(len(analysed))
        dosage[calls.sample] = calls.dosage
        dosage = dosage[np.searchsorted(analysed, study.samples)]
        missing = np.isnan(dosage)
        dosage[missing] = dosage[~missing].sum() / max(1, (~missing).sum())
        covariates.append(Covariate(variant.name, dosage))
    matrix, names = design_matrix(covariates, len(study.samples))
    return replace(study, covariates=matrix, covariate_names=names)
