"""A study as a value: its parts, derived variables, joins, response scoring and storage."""
