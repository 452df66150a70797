"""A server with OpenAI's API."""
