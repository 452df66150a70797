"""Our side of the engines: their options, choosing and building one, and its child process."""
