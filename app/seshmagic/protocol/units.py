"""Amounts as people read them, and times as milliseconds."""

from datetime import UTC, datetime, timedelta
from typing import SupportsFloat

EPOCH = datetime.fromtimestamp(0, UTC)
_FORMULA_STARTS = tuple("=+-@＝＋－＠")
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_LINE_AND_DIRECTION_MARKS = [*range(0x2028, 0x202F), *range(0x2066, 0x206A)]
SPELLED_CONTROLS = {code: f"\\x{code:02x}" for code in _CONTROLS} | {
    code: f"\\u{code:04x}" for code in _LINE_AND_DIRECTION_MARKS
}
"""For `str.translate`: the characters that a terminal would obey."""


def in_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)


def from_ms(moment_ms: int) -> datetime:
    return EPOCH + timedelta(milliseconds=moment_ms)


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


def milliseconds(length_ms: int | None) -> str | None:
    if length_ms is None:
        return None
    return f"{length_ms / 1000:.1f}s" if length_ms < 59_950 else span(timedelta(milliseconds=length_ms))


def money(dollars: SupportsFloat) -> str:
    """To the cent, or to a hundredth of one below a dollar."""
    amount = float(dollars)
    if 0 < abs(amount) < 0.00005:
        return "<$0.0001" if amount > 0 else ">-$0.0001"
    return f"{'-' * (amount < 0)}${abs(amount):,.{4 if 0 < abs(amount) < 1 else 2}f}"


def estimate(dollars: float | None, unpriced_requests: int | None) -> str | None:
    """An estimate of cost, marked if it leaves out requests that have no price."""
    if dollars is None:
        return "unpriced" if unpriced_requests else None
    return (">" if unpriced_requests else "") + money(dollars)


def spreadsheet_text(text: str) -> str:
    """A CSV cell that no spreadsheet takes for a formula, and no terminal for a command."""
    # A spreadsheet set to split at `;` ignores the quotes of later cells, so each piece could start one.
    pieces = " ".join(text.replace("\t", " ").splitlines()).translate(SPELLED_CONTROLS).split(";")
    return ";".join(f"'{each}" if each.lstrip(' "').startswith(_FORMULA_STARTS) else each for each in pieces)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
