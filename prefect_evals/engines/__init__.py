"""Our side of the engines: their options, choosing one, and its child process."""
