"""`rows`: find and show a version's rows. It must answer at once, so it imports neither pydantic nor pandas."""
