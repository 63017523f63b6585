"""The reader of ICILS student files."""
