"""Linking calibrations, and defining reporting scales."""
