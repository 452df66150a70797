"""Scores for rows, and metrics over them."""
