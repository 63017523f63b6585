"""Results across studies: side by side, averages and trends."""
