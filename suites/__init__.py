"""Built-in suite definitions and their sample footage."""
