"""The operational pipeline: from a study file to a database of plausible values and a report."""
