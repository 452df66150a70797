"""Tool use: what a model is offered, how its calls are read and run, and the loop around them."""
