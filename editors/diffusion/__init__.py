"""Inversion, sampling and attention code that the editors share."""
