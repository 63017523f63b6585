"""A statistic over groups, plausible values and replicates, pooled into estimates."""
