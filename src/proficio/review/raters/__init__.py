"""Agreement, severity and fit of raters."""
