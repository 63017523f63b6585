"""Population models: the distribution of proficiency, as a vector of parameters."""
