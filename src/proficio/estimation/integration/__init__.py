"""Integrals of likelihood times population, and the grid that makes them accurate."""
