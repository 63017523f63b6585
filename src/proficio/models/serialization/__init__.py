"""The file format of saved models: the zip container, and the schema of a fit."""
