"""The stages of a run, in their order and with no Prefect in them. Start reading at `runs.py`."""
