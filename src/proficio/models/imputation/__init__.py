"""Latent regression on covariates that have several values, such as a scale's PVs."""
