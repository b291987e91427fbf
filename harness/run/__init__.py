"""Running cells: caching, timing, workers and results on disk."""
