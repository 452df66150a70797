"""Runs at the start of each Python process that the tests start, since conftest.py puts this folder on their path."""

import atexit
import gc
import os

# Importing Prefect or torch makes many objects and no garbage. Looking for some takes a third of the import's time.
gc.set_threshold(100_000, 20, 20)
atexit.register(gc.freeze)
# Only a power cut could tell the difference.
os.fsync = lambda descriptor: None
