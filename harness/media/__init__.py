"""Reading, writing and re-encoding 8-bit video."""
