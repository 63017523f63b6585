"""Drawing plausible values from the posterior."""
