"""Two short clips for the built-in suites. CREDIT.md gives their source and licence."""
