"""The marginal likelihood and its maximum. Everything here takes arrays."""
