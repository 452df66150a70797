"""Run Python that a model wrote, apart from the network, the user's files and other processes."""
