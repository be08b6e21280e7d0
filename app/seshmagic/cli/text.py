"""Values as text for a terminal."""

from datetime import datetime, timedelta

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_LINE_AND_DIRECTION_MARKS = [*range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_VISIBLE = {code: f"\\x{code:02x}" for code in _CONTROLS} | {
    code: f"\\u{code:04x}" for code in _LINE_AND_DIRECTION_MARKS
}
_BLOCK = _VISIBLE | {ord("\n"): "\n", ord("\t"): "\t"}
_LINE = _VISIBLE | dict.fromkeys(b"\n\r\t", " ")

ABSENT = "-"


def safe(text: str) -> str:
    """Keep lines and tabs; spell out whatever else a terminal would obey."""
    return _encodable(text.replace("\r\n", "\n").translate(_BLOCK))


def one_line(text: str) -> str:
    return _encodable(text.translate(_LINE))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def cell(value: object) -> str:
    """Any value on one safe line: times in local time, None as a dash, a list joined by commas."""
    match value:
        case None | [] | "":
            return ABSENT
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return _local_time(value)
        case list() | tuple():
            return ", ".join(map(cell, value))
    return one_line(str(value))


def _local_time(moment: datetime) -> str:
    try:
        moment = moment.astimezone()
    except (OverflowError, ValueError):  # The first and last days of the calendar have no local time.
        return moment.isoformat()
    return f"{moment:%Y-%m-%d %H:%M}"


def size(size_bytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size_bytes < 999.95:
            return f"{size_bytes:.{0 if unit == 'B' else 1}f} {unit}"
        size_bytes /= 1000
    return f"{size_bytes:.1f} TB"


def span(length: timedelta) -> str:
    """A duration in its two largest units: `2h 5m`."""
    seconds = max(0, round(length.total_seconds()))
    parts = {"d": seconds // 86400, "h": seconds // 3600 % 24, "m": seconds // 60 % 60, "s": seconds % 60}
    first = next((index for index, amount in enumerate(parts.values()) if amount), 3)
    return " ".join(f"{n}{unit}" for unit, n in list(parts.items())[first : first + 2] if n) or "0s"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
