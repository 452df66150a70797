"""From a spec to rows and requests, and which of those the store cannot answer yet."""
