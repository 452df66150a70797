"""Users' and servers' text, made safe to show: a control character becomes its escape, and acts on nothing."""

import re

# With the characters that break a line or turn the direction of writing.
_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_IN_TEXT = re.compile(f"[{_CONTROLS}]")
_IN_A_LINE = re.compile(f"[\t\n{_CONTROLS}]")


def visible(text: str) -> str:
    """It keeps its lines and tabs."""
    return _IN_TEXT.sub(_escape, text.replace("\r\n", "\n"))


def visible_line(text: str) -> str:
    return _IN_A_LINE.sub(_escape, text)


def _escape(control: re.Match[str]) -> str:
    return ascii(control[0])[1:-1]
