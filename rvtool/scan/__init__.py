"""Plan the genes, run the workers and collect their rows."""
