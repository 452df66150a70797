"""A version for people: what a report holds, and its forms."""
