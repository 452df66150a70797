"""Images in prompts: where they may be read from, how they are decoded, and the names by which rows refer to them."""
