"""The two ways in which a row gets no answer: its record is unusable, or its request or scorer met an error.

Stores and JSON call both `failed`. Messages keep that word for verdicts.
"""

import re

from prefect_evals.scoring.results import RowCounts

# Only a record that cannot be used has its place in the data before the cause.
_PLACE_FIRST = re.compile(r"(?:(?!: ).)*, (?:line|row|record) \d+: ")


def is_unusable(error: str) -> bool:
    return bool(_PLACE_FIRST.match(error))


def failures_by_kind(counts: RowCounts) -> dict[str, int]:
    """Older stores did not tell the kinds apart."""
    if "unusable" not in counts:
        return {"unusable or with errors": counts["failed"]}
    return {"unusable": counts["unusable"], "with errors": counts["failed"] - counts["unusable"]}
