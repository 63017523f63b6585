"""Means, shares, levels, percentiles, correlations and user-defined statistics."""
