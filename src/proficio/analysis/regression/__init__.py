"""Regressions and two-level models of plausible values."""
