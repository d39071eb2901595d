"""Example and benchmark cohorts."""
