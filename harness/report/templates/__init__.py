"""The pages' markup, styles and scripts."""
