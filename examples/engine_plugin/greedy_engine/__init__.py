"""A small engine for prefect-evals. It decodes greedily with transformers, one request at a time."""
