"""Measurement models: from responses to a likelihood for each person and site."""
