"""Everything that is not a method: contracts, media, models, running cells and reports."""
