"""Paths, atomic writes, and one module for each file format."""
