"""VCF, BCF, .bed and .pgen as sparse blocks of carriers."""
