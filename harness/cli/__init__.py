"""The `uvcg` command. Heavy libraries are imported inside commands, so that help is instant."""
