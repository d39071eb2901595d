"""Which variants form a gene and a mask."""
