"""What every layer shares: errors, frames, files, digests, wording and progress."""
