"""Find a model and its tokenizer, and identify them by content."""
