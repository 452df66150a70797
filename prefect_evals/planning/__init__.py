"""From a spec to rows and requests, and which of those the store has no completion for."""
