"""Consequence terms: the built-in masks, and other annotators' words as Sequence Ontology terms."""

from functools import cache

# Most severe first. A variant gets one class in each gene.
CLASSES = {
    "lof": frozenset(
        {
            "stop_gained",
            "frameshift_variant",
            "splice_acceptor_variant",
            "splice_donor_variant",
            "transcript_ablation",
        }
    ),
    "missense": frozenset({"missense_variant"}),
    "synonymous": frozenset({"synonymous_variant", "stop_retained_variant"}),
}
# These change the protein but are in no built-in mask. They still outrank synonymous, the negative control.
PROTEIN_ALTERING = frozenset(
    {"stop_lost", "start_lost", "inframe_insertion", "inframe_deletion", "protein_altering_variant"}
)
OUTSIDE = frozenset({"upstream_gene_variant", "downstream_gene_variant", "intergenic_variant"})
SEVERITY = (CLASSES["lof"], CLASSES["missense"], PROTEIN_ALTERING, CLASSES["synonymous"])
OTHER, FLANKING = len(SEVERITY), len(SEVERITY) + 1

TRANSLATIONS = {
    # bcftools csq
    "frameshift": "frameshift_variant",
    "splice_acceptor": "splice_acceptor_variant",
    "splice_donor": "splice_donor_variant",
    "splice_region": "splice_region_variant",
    "missense": "missense_variant",
    "synonymous": "synonymous_variant",
    "stop_retained": "stop_retained_variant",
    "inframe_altering": "protein_altering_variant",
    "5_prime_utr": "5_prime_utr_variant",
    "3_prime_utr": "3_prime_utr_variant",
    "intron": "intron_variant",
    "intergenic": "intergenic_variant",
    # SnpEff
    "conservative_inframe_insertion": "inframe_insertion",
    "disruptive_inframe_insertion": "inframe_insertion",
    "conservative_inframe_deletion": "inframe_deletion",
    "disruptive_inframe_deletion": "inframe_deletion",
    "intergenic_region": "intergenic_variant",
    # ANNOVAR; its `splicing` does not say which end of the intron
    "stopgain": "stop_gained",
    "stoploss": "stop_lost",
    "startloss": "start_lost",
    "frameshift_insertion": "frameshift_variant",
    "frameshift_deletion": "frameshift_variant",
    "frameshift_substitution": "frameshift_variant",
    "frameshift_block_substitution": "frameshift_variant",
    "nonframeshift_insertion": "inframe_insertion",
    "nonframeshift_deletion": "inframe_deletion",
    "nonframeshift_substitution": "protein_altering_variant",
    "nonframeshift_block_substitution": "protein_altering_variant",
    "nonsynonymous_snv": "missense_variant",
    "synonymous_snv": "synonymous_variant",
    "splicing": "splice_donor_variant&splice_acceptor_variant",
    "utr5": "5_prime_utr_variant",
    "utr3": "3_prime_utr_variant",
    "intronic": "intron_variant",
    "upstream": "upstream_gene_variant",
    "downstream": "downstream_gene_variant",
}
VOCABULARY = frozenset(CLASSES).union(*SEVERITY, OUTSIDE, "&".join(TRANSLATIONS.values()).split("&"))


@cache
def classify(consequence: str) -> tuple[int, frozenset[str]]:
    """The severity rank (0 is worst) and the labels of an `&`-joined list of terms."""
    written = consequence.lower().split("&")
    terms = {term for word in written for term in TRANSLATIONS.get(word, word).split("&")}
    rank = next((rank for rank, group in enumerate(SEVERITY) if terms & group), None)
    if rank is None:
        return FLANKING if terms <= OUTSIDE else OTHER, frozenset(terms.union(written))
    own_class = [name for name, group in CLASSES.items() if group is SEVERITY[rank]]
    return rank, frozenset(terms.union(written).difference(CLASSES).union(own_class))
