"""Latent regression and calibration: a study in, a fitted model out."""
