"""Finding, loading and running pretrained models."""
