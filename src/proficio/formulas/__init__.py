"""Formulas and expressions over the columns of a table."""
