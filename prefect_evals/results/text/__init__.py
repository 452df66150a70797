"""Scores and verdicts for people."""
