"""List-price estimates, from a tenant's overrides and the prices that ship in `genai-prices`.

All requests with one `PriceKey` have the same rates, so their tokens may be summed before they are priced.
A key is made from the request alone. Stored keys therefore outlive a change of overrides or of the list.
Money is counted in whole picodollars, so that groups add up to their total exactly.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from importlib.metadata import version
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import astuple, replace

from seshmagic.harnesses.model import Request, Usage
from seshmagic.harnesses.usage import MAX_COUNT
from seshmagic.protocol.units import EPOCH, from_ms

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

PRICE_LIST = f"{version('genai-prices')}-1"
"""Raise its last part when a rule here changes a rate. Stored estimates are then made again."""
PICODOLLARS = 10**12
MAX_PRICE = 1_000_000
CONTEXT_THRESHOLDS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)
"""The context sizes above which some model costs more."""

_MILLION = 1_000_000
_DAY_MS, _HALF_HOUR_MS = 86_400_000, 1_800_000
_ALL_TIME = EPOCH, datetime(9000, 1, 1, tzinfo=UTC)
_RELEASE_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")
_LOCAL_PROVIDER = re.compile(r"ollama|lm-?studio|llama[.-]?cpp|vllm|local|^oss$")
# Anthropic's price for inference in the US only, which `genai-prices` does not list.
_US_ONLY, _US_ONLY_FACTOR = "region-us", Decimal("1.1")


class Tokens(NamedTuple):
    """Tokens as they are billed: each is in exactly one field. `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


class Prices(Struct, frozen=True):
    """Dollars a million tokens. What an override leaves out keeps its list price."""

    input: Decimal | None = None
    output: Decimal | None = None
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None

    def __post_init__(self) -> None:
        for price in astuple(self):
            if price is not None and not (
                price.is_finite() and 0 <= price <= MAX_PRICE and price == round(price, 6)
            ):
                raise ValueError(f"a price must be from 0 to {MAX_PRICE:,}, with at most six decimal places")


class PriceKey(Struct, frozen=True, array_like=True):
    """What decides a request's rates.

    Its context had more than `context_above` tokens and at most `context_up_to`. `period_ms` is the start of
    its day in UTC, or of its half hour where prices follow the time of day. `kinds` has a bit for each field
    of `Tokens` that is not 0, since a model may have a price for only some.
    """

    provider: str | None
    model: str | None
    tier: str | None
    context_above: int
    context_up_to: int
    period_ms: int | None
    kinds: int

    @property
    def name(self) -> str:
        """What to call requests that have no price. An override of this name gives them one."""
        model = self.model or "unknown"
        return f"{model}:{self.tier}" if self.tier else model


class Cost(NamedTuple):
    """Picodollars. `cache_saved` is against sending all as plain input: negative if writes went unread."""

    total: int
    cache_saved: int


class Rates(NamedTuple):
    """Picodollars a token, in the order of `Tokens`. They hold only for the key that they came from."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int

    def cost(self, tokens: Tokens) -> Cost:
        total = sum(rate * count for rate, count in zip(self, tokens, strict=True))
        uncached = self.input * (sum(tokens) - tokens.output) + self.output * tokens.output
        return Cost(total, uncached - total)


def dollars(picodollars: int) -> float:
    return picodollars / PICODOLLARS


def billed(request: Request) -> tuple[PriceKey, Tokens] | None:
    """None if the request does not say what it spent."""
    usage = request.usage
    if usage is None or usage.accounting == "context-proxy":
        return None
    for_an_hour = usage.cache_write_1h_tokens or 0
    written = max(usage.cache_write_tokens or 0, (usage.cache_write_5m_tokens or 0) + for_an_hour)
    fresh, read = usage.input_tokens or 0, usage.cache_read_tokens or 0
    context = fresh + read + written
    output = _all_output(usage, context, reasoning_apart=request.reasoning_apart)
    tokens = Tokens(fresh, output, read, written - for_an_hour, for_an_hour)

    band = bisect_left(CONTEXT_THRESHOLDS, context)
    is_known = usage.input_tokens is not None
    above = CONTEXT_THRESHOLDS[band - 1] if band and is_known and not request.is_sum else 0
    up_to = CONTEXT_THRESHOLDS[band] if is_known and band < len(CONTEXT_THRESHOLDS) else MAX_COUNT
    ts_ms = request.first_ts_ms or request.last_ts_ms
    period_ms = ts_ms - ts_ms % _period_length_ms(request.model) if ts_ms else None
    kinds = sum(1 << place for place, count in enumerate(tokens) if count)
    return PriceKey(request.provider, request.model, request.tier, above, up_to, period_ms, kinds), tokens


def pack_key(key: PriceKey) -> bytes:
    """Without its model, which is stored beside it."""
    return msgpack.encode(replace(key, model=None))


@lru_cache(maxsize=65_536)
def unpack_key(packed: bytes, model: str | None) -> PriceKey:
    return replace(msgpack.decode(packed, type=PriceKey), model=model)


def estimate(requests: Iterable[Request], overrides: Mapping[str, Prices]) -> None:
    """Fill in the estimate of each request's usage."""
    for request in requests:
        if (usage := request.usage) and (bill := billed(request)):
            key, tokens = bill
            if rates := rates_of(key, overrides):
                usage.estimated_cost_usd, usage.cache_saved_usd = map(dollars, rates.cost(tokens))
            usage.unpriced_request_count, usage.unpriced_models = (0, ()) if rates else (1, (key.name,))


def rates_of(key: PriceKey, overrides: Mapping[str, Prices]) -> Rates | None:
    """None is "no price". `overrides` are by lower-case name: `MODEL:TIER`, or `MODEL` for every tier.

    A name without a release date also stands for the model's dated names.
    """
    prices = _first_given(*_overriding(key, overrides), _listed(key))
    # The cache's saving is measured against the price of input.
    needed = key.kinds | bool(key.kinds >> 2)
    if any(price is None and needed >> place & 1 for place, price in enumerate(prices)):
        return None
    return Rates(*(round((price or 0) * _MILLION) for price in prices))


def current_prices(name: str, ts_ms: int, overrides: Mapping[str, Prices]) -> tuple[Prices, Prices]:
    """What `MODEL` or `MODEL:TIER` costs at one time for a short context, and the overrides among that."""
    model, _, tier = name.rpartition(":")
    # Some models' own names have a colon, as in `v1:0` and `llama3:8b`.
    if not (model and tier[:1].isalpha()):
        model, tier = name, ""
    key = PriceKey(None, model, tier or None, 0, 1, ts_ms - ts_ms % _period_length_ms(model), 0)
    layers = _overriding(key, overrides)
    return Prices(*_first_given(*layers, _listed(key))), Prices(*_first_given(*layers, _UNLISTED))


def _overriding(key: PriceKey, overrides: Mapping[str, Prices]) -> list["_Listed"]:
    model = (key.model or "unknown").lower()
    models = model, _RELEASE_DATE.sub("", model)
    names = [f"{each}:{key.tier.lower()}" for each in models] if key.tier else []
    return [astuple(overrides[name]) for name in (*names, *models) if name in overrides]


def _first_given(*layers: "_Listed") -> list[Decimal | None]:
    return [next((price for price in each if price is not None), None) for each in zip(*layers, strict=True)]


def _all_output(usage: Usage, context: int, *, reasoning_apart: bool) -> int:
    """Providers differ within one harness, so the counts are believed before the harness's habit."""
    output, reasoning = usage.output_tokens or 0, usage.reasoning_tokens or 0
    if usage.provider_total_tokens in (context + output, context + output + reasoning):
        reasoning_apart = usage.provider_total_tokens != context + output
    return output + reasoning if reasoning_apart or reasoning > output else output


def _period_length_ms(model: str | None) -> int:
    return _HALF_HOUR_MS if model and "deepseek" in model.lower() else _DAY_MS


_Listed = tuple[Decimal | None, ...]
_UNLISTED: _Listed = (None,) * len(Tokens._fields)


@lru_cache(maxsize=65_536)
def _listed(key: PriceKey) -> _Listed:
    """A price counts only if it is the same at both ends of the key's period and of its context band."""
    name = (key.model or "").lower()
    if not (model := _find(key.provider, name)):
        return _UNLISTED
    tiers = set(key.tier.split("+") if key.tier else ())
    # The list matches names by their beginning, and would take a fast model for the standard one.
    if name.endswith("-fast") and "fast" not in model.id:
        tiers.add("fast")
    factor = _US_ONLY_FACTOR if _US_ONLY in tiers and "claude" in name else 1
    if factor != 1:
        tiers.remove(_US_ONLY)
    if len(tiers) > 1:
        return _UNLISTED
    moments = _ALL_TIME
    if key.period_ms is not None:
        start = from_ms(key.period_ms)
        moments = start, start + timedelta(milliseconds=_period_length_ms(name) - 1)
    least = key.context_above + 1
    most = max(least, min(key.context_up_to, model.context_window or MAX_COUNT))
    tier = next(iter(tiers), None)
    corners = [_prices_at(model, tier, moment, context) for moment in moments for context in (least, most)]
    return tuple(
        round(first * factor, 6) if first is not None and all(each == first for each in others) else None
        for first, *others in zip(*corners, strict=True)
    )


def _prices_at(model: "ModelInfo", tier: str | None, moment: datetime, context: int) -> _Listed:
    price_context = None
    if tier:
        # Asked for a tier that it does not have at that date, the library gives the standard price.
        offered = (
            variant.when
            for variant in model.price_variants or ()
            if [*variant.when.values()] == [tier]
            and (not variant.constraint or variant.constraint.active(moment))
        )
        if not (price_context := next(offered, None)):
            return _UNLISTED
    prices = model.get_prices(moment, price_context)
    if prices.requests_kcount or prices.output_reasoning_mtok:
        return _UNLISTED

    def rate(name: str) -> Decimal | None:
        price = getattr(prices, f"{name}_mtok")
        if price is None or isinstance(price, Decimal):
            return price
        reached: list[Decimal] = [step.price for step in price.tiers if context > step.start]
        return reached[-1] if reached else Decimal(price.base)

    fresh, output, read, write, write_1h = map(rate, Tokens._fields)
    # A provider that lists no price for its cache bills those tokens as input.
    if write is None and write_1h is None:
        write = write_1h = fresh
    return fresh, output, fresh if read is None else read, write, write_1h


@lru_cache(maxsize=4096)
def _find(provider_name: str | None, name: str) -> "ModelInfo | None":
    """The model at the provider that served it. Behind a gateway that is not listed, at its maker."""
    # The import takes over a second, which only a process that prices should pay.
    from genai_prices.data import providers
    from genai_prices.data_snapshot import find_provider_by_id

    if provider_name and _LOCAL_PROVIDER.search(provider_name.lower()):
        return None
    maker, _, bare = name.rpartition("/")
    named = (provider_name, name), ("aws" if "anthropic." in name else None, name), (maker, bare)
    places = [(find_provider_by_id(providers, provider), ref) for provider, ref in named if provider]
    places += [(each, bare) for each in providers if each.model_match and each.model_match.is_match(bare)]
    models = (provider.find_model(ref, all_providers=providers) for provider, ref in places if provider)
    return next(filter(None, models), None)
