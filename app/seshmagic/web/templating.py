"""The templates, the static files, and the filters that turn values into text."""

import re
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, get_args

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from seshmagic.harnesses.formats import HARNESSES
from seshmagic.harnesses.model import Usage
from seshmagic.inventory.wording import COVERAGE_MEANING, gap_meaning
from seshmagic.protocol import units
from seshmagic.web.prose import marked, prose, terminal_text

STATIC_FILES = {path.name: path.read_bytes() for path in sorted((Path(__file__).parent / "static").iterdir())}
STATIC_VERSION = sha256(b"".join(STATIC_FILES.values())).hexdigest()[:10]

Offered = Literal["repo", "workflow", "tag", "tool", "owner", "team", "action", "source"]
"""The text fields whose values the hub suggests."""

UNKNOWN = Markup('<span class="unknown" title="Not recorded">–</span>')
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PLAINER = (
    (r".* - at `\$\.(\w+)`", r"`\1` cannot have that value"),
    (r"Object missing required field (`\w+`)", r"\1 is missing"),
    (r"`q`", "the search"),
    (r"`retention_days`", "“Keep for days”"),
    (r"`([^`]*)`", r"“\1”"),
)


def number(value: int | None) -> str:
    return UNKNOWN if value is None else f"{value:,}"


def compact(value: float | None) -> str:
    """At most three digits: `48.2k`."""
    if value is None:
        return UNKNOWN
    for unit in ("", "k", "M", "B"):
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:,.0f}T"


def money(dollars: float | None) -> str:
    return UNKNOWN if dollars is None else units.money(dollars)


def cost(spent: Any) -> str:
    """Of a usage, or of a listed run or session."""
    if spent is None or not (text := units.estimate(spent.estimated_cost_usd, spent.unpriced_request_count)):
        return UNKNOWN
    unpriced = spent.unpriced_request_count
    title = "List-price estimate" + (
        f", without {units.count(unpriced, 'unpriced request')}" if unpriced else ""
    )
    return Markup('<span title="{}">{}</span>').format(title, text)


def size(size_bytes: int | None) -> str:
    return UNKNOWN if size_bytes is None else units.size(size_bytes)


def tokens(usage: Usage | None) -> int | None:
    """All the tokens that were counted. A context's size is not a count of tokens spent."""
    if usage is None or usage.accounting == "context-proxy":
        return None
    counted = _sum_known(tokens_in(usage), usage.output_tokens)
    return usage.provider_total_tokens if counted is None else counted


def tokens_in(usage: Usage) -> int | None:
    return _sum_known(usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens)


def _sum_known(*parts: int | None) -> int | None:
    counted = [part for part in parts if part is not None]
    return sum(counted) if counted else None


def moment(value: datetime | int | None, style: str = "date") -> str:
    """In UTC, which the page's script turns into the reader's time. An integer is milliseconds."""
    if value is None:
        return UNKNOWN
    if isinstance(value, int):
        value = units.from_ms(value)
    text = f"{value:%H:%M:%S}" if style == "clock" else f"{value:%Y-%m-%d %H:%M} UTC"
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        value.isoformat(), style, _ago(value) if style == "ago" else text
    )


def _ago(value: datetime) -> str:
    elapsed = datetime.now(UTC) - value
    if abs(elapsed) < timedelta(minutes=1):
        return "just now"
    length = units.span(abs(elapsed)).partition(" ")[0]
    return f"{length} ago" if elapsed > timedelta() else f"in {length}"


def ends(text: str, characters: int) -> str:
    """An error names its command at the beginning, and what went wrong at the end."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]}\n…\n{text[-half:]}"


def short(identifier: str, length: int = 24) -> str:
    """Both ends, since time-ordered ids differ only at the back."""
    if _UUID.fullmatch(identifier):
        return f"{identifier[:8]}…{identifier[-4:]}"
    return identifier if len(identifier) <= length else f"{identifier[: length - 7]}…{identifier[-6:]}"


def known(value: object) -> object:
    return UNKNOWN if value is None else value


def plainly(value: object) -> str:
    """Nested JSON, without its punctuation."""
    if isinstance(value, dict):
        return " ".join(f"{name}={plainly(each)}" for name, each in value.items())
    return ", ".join(map(plainly, value)) if isinstance(value, list) else str(value)


def explained(refusal: Exception) -> str:
    """Its message is written for someone who calls the API."""
    message = str(refusal)
    for pattern, plainer in _PLAINER:
        message = re.sub(pattern, plainer, message)
    return message


TEMPLATES = Environment(
    loader=PackageLoader("seshmagic.web"),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(
    {
        each.__name__: each
        for each in (
            number,
            compact,
            size,
            tokens,
            tokens_in,
            moment,
            short,
            ends,
            known,
            prose,
            terminal_text,
        )
    },
    marked=marked,
    money=money,
    cost=cost,
    gap_meaning=gap_meaning,
    explained=explained,
    plainly=plainly,
    counted=units.count,
    span=units.span,
    milliseconds=units.milliseconds,
)
TEMPLATES.tests["day_or_blank"] = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})?").fullmatch
TEMPLATES.globals["OFFERED"] = get_args(Offered)
TEMPLATES.globals["HARNESSES"] = HARNESSES
TEMPLATES.globals["COVERAGE_MEANING"] = COVERAGE_MEANING
