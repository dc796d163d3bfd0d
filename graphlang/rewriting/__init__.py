"""Graph to rewritten Graph: one driver, one table of passes, and the rules."""
