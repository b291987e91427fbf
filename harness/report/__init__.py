"""Leaderboards, statistics and pages made from records."""
