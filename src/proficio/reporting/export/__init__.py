"""A study as a data file for SPSS, Stata or R, with a script that declares its design and PVs."""
