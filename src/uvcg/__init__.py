"""A benchmark for protecting video from diffusion editing."""
