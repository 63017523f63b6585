"""Sample designs, design-based variances and tests. Nothing here depends on an item model."""
