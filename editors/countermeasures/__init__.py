"""What happens to a clip between protection and editing."""
