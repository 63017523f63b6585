"""The type and default of every option, shared by Python, TOML and the command line.

Each group of options is a frozen dataclass:

- A public function refers to its class attributes, as in `method: FitMethod =
  RegressionOptions.method`, and validates a choice with `choices.parse_choice`.
- A command takes the dataclass as a parameter. The field docstrings are the text of `--help`.
- `toml.validate_table` validates a TOML table against it.

This package must not import NumPy or pandas, because `proficio --help` imports it.
"""
