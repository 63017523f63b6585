"""NAEP's fixed-width files and published item parameters."""
