"""Calibration: item parameters and the population model, estimated together.

`fitting.calibrate` parses the arguments into `settings`, and `driver` runs the steps:

1. `preparation` checks the responses, and builds the item table of anchors and starting values.
2. `item_design` maps that table to a vector of free parameters, and `identification_checks`
   verifies that the responses determine them.
3. `proficio.estimation.fitting` maximizes the likelihood. With `misfit=`, `misfit` edits the table
   and steps 2 and 3 repeat.
4. `calibrated_model` records the estimates, and `result.Calibration` presents them.
"""
