"""Information matrices, influence functions and refits at a maximum."""
