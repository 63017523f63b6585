"""Data files that carry their study: the metadata schema, and one module for each format."""
