"""A user's function in the place of a model. Like a server, it gives text, and nothing shows when it changes."""
