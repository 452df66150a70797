"""Small copies of the samples' images, inside the page."""

from collections.abc import Iterable

from prefect_evals.errors import RowError
from prefect_evals.media.images import thumbnail_url
from prefect_evals.store.store import Store

_LONGEST_SIDE = 320
_MOST_THUMBNAILS = 300
_MOST_BYTES = 4_000_000


def thumbnails_of(store: Store, references: Iterable[str]) -> dict[str, str]:
    """Data URLs for as many of the first as fit. An image that the store has lost gets none."""
    thumbnails: dict[str, str] = {}
    room = _MOST_BYTES
    for reference in list(dict.fromkeys(references))[:_MOST_THUMBNAILS]:
        try:
            url = thumbnail_url(store.read_bytes(reference), _LONGEST_SIDE)
        except (FileNotFoundError, RowError):
            continue
        room -= len(url)
        if room < 0:
            break
        thumbnails[reference] = url
    return thumbnails
