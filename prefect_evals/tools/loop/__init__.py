"""The loop in which a model calls tools: offering them, running its calls and storing its steps."""
