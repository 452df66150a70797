"""The public names, flags and keys are promised, so none goes or comes unnoticed."""

from pathlib import Path

from surface import surface

LISTED = set(Path(__file__).with_name("public_surface.txt").read_text().splitlines())


def test_nothing_public_is_removed():
    assert not sorted(LISTED - surface()), "Users' programs rely on these. Restore them."


def test_whatever_is_added_is_listed():
    assert not sorted(surface() - LISTED), "If these are to be promised, add them to tests/public_surface.txt."
