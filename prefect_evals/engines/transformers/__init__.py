"""transformers, the reference engine."""
