"""Null models, scores, tail probabilities and the resampler."""
