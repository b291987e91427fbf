"""Protecting a user's own file, and measuring what was delivered."""
