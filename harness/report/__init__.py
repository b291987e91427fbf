"""Makes leaderboards, comparisons and user studies from records."""
