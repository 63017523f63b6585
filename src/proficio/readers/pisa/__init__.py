"""PISA's files."""
