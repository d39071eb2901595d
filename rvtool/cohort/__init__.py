"""Phenotype and covariate tables, matched to the genotyped samples."""
