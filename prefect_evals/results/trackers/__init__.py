"""Experiment trackers. `base.py` has the interface, and each tracker's library is imported only when it is used."""
