"""From missing requests to stored completions: shards, the lanes that work through them, and their supervision."""
