"""Conditioning: a population model and plausible values for each group of a study."""
