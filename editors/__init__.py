"""Video editors, one a file."""
