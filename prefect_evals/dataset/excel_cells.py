"""The text of a workbook's cell. Its format may add zeros or a percent sign, but takes no digit away."""

import datetime
import re
from decimal import Decimal
from typing import Any

_CONTROL_CHARACTER = re.compile("_x(00[01][0-9A-Fa-f])_")
_DECORATION = re.compile(r'"[^"]*"|\[[^\]]*\]|[_*].|\\')
_DIGITS = re.compile(r"([#,0]+)(?:\.(0*))?")


def text_of(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return _CONTROL_CHARACTER.sub(lambda found: chr(int(found[1], 16)), value)
        case bool():
            return "TRUE" if value else "FALSE"
        case int() | float():
            return _number(value, _pattern(cell))
        case datetime.datetime() if value.time() == datetime.time() and "h" not in _pattern(cell):
            return value.date().isoformat()
        case datetime.datetime():
            return f"{value.date()} {_time(value.time(), _pattern(cell))}"
        case datetime.time():
            return _time(value, _pattern(cell))
        case datetime.timedelta():
            minutes, seconds = divmod(abs(round(value.total_seconds())), 60)
            sign = "-" if value.days < 0 else ""
            return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def _pattern(cell: Any) -> str:
    return _DECORATION.sub("", cell.number_format or "").partition(";")[0].lower()


def _time(time: datetime.time, pattern: str) -> str:
    if time.microsecond:
        return time.isoformat("milliseconds")
    return time.isoformat("seconds" if time.second or "s" in pattern else "minutes")


def _number(value: float, pattern: str) -> str:
    # A spreadsheet shows 15 digits, which makes 0.1 + 0.2 read 0.3.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    percent = "%" if "%" in pattern else ""
    whole, _, fraction = format(abs(number).scaleb(2 if percent else 0), "f").partition(".")
    shape = _DIGITS.search(pattern)
    if re.fullmatch("0+([- ]0+)+", pattern) and not fraction and len(whole) <= pattern.count("0"):  # Such as 00000-0000
        digits = iter(whole.zfill(pattern.count("0")))
        whole = "".join(next(digits) if symbol == "0" else symbol for symbol in pattern)
    elif shape and not re.search("e[+-]|/", pattern):
        whole = whole.zfill(shape[1].count("0"))
        fraction = fraction.ljust(len(shape[2] or ""), "0")
    sign = "-" if number < 0 else ""
    return f"{sign}{whole}.{fraction}{percent}" if fraction else f"{sign}{whole}{percent}"
