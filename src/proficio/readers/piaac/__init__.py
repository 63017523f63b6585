"""PIAAC's files."""
