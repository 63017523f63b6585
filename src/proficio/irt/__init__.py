"""Item response theory without estimation.

`families` defines the item models, and `probabilities` evaluates any mixture of them.
`item_table` reads the user's table, with `item_checks` and `parameter_names`, into the layout that
`item_rows` holds and `item_columns` accesses. `item_groups`, `item_index` and `responses` match it
with the data.
`scales`, `metrics` and `cuts` describe reported scores, and `priors` the priors of a calibration.
"""
