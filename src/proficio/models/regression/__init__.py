"""Latent regression: the population model with the items fixed."""
