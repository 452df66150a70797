"""From missing requests to stored answers: shards, the lanes that work through them, and their supervision."""
