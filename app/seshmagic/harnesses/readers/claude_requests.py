"""Claude Code's requests: which lines make up one response, and what each response spent."""

import re
from zlib import crc32

from msgspec import Struct, field, json

from seshmagic.harnesses.base.content import type_name
from seshmagic.harnesses.base.reader import Reader
from seshmagic.harnesses.base.state import MAX_NAME_CHARACTERS, State, remember
from seshmagic.harnesses.base.unread import as_json
from seshmagic.harnesses.model import KeySource, Usage
from seshmagic.harnesses.readers.claude_records import (
    Block,
    CacheWrites,
    CostState,
    Message,
    MessageTokens,
    Record,
    Tokens,
)
from seshmagic.harnesses.usage import Measured, add_up, context_size, measure, tier_of

_RECENT_RESPONSES = 12
_FIXED_ID = re.compile(r"[a-z_-]+|(.)\1+")
_NO_WRITES = CacheWrites()


class Response(Struct, array_like=True, gc=False):
    """What the lines of one response have said so far. The last two say how far the file had come."""

    key: str
    key_source: KeySource
    request_id: str | None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    has_stopped: bool = False
    user_records: int = 0
    prompts: int = 0


class ClaudeState(State):
    subagent: bool | None = None
    first_session_id: str | None = None
    responses: dict[str, Response] = field(default_factory=dict)
    user_records: int = 0
    shares_totals: bool = False
    mid_turn_prompt: tuple[str, str] | None = None
    recent_records: list[int] = field(default_factory=list)
    turn_seconds: dict[int, int] = field(default_factory=dict)
    """How long each of the latest turns lasted, by the fingerprint of the record that opened it."""
    turn: tuple[int, int] | None = None
    """The fingerprint and time of the record that opened the current turn."""
    newest_ms: int = 0
    repeated_ms: tuple[int, int] | None = None
    """The bounds on the times of the turn that is being written again."""


def _measure(tokens: Tokens, cost_usd: float | None = None) -> Measured:
    writes, details = tokens.cache_creation or _NO_WRITES, tokens.output_tokens_details
    return measure(
        "per-message",
        tokens.input_tokens,
        tokens.output_tokens,
        # Claude Code fills in 0 when the provider reports none.
        (details and details.thinking_tokens) or None,
        tokens.cache_read_input_tokens,
        tokens.cache_creation_input_tokens,
        writes.ephemeral_5m_input_tokens,
        writes.ephemeral_1h_input_tokens,
        cost_usd=cost_usd,
    )


def _is_from_anthropic(message_id: str, record: Record) -> bool:
    """A gateway passes on no request id. Neither does the output of `claude -p`, which has no `sessionId`."""
    if message_id.startswith(("msg_bdrk_", "msg_vrtx_")):
        return True
    return message_id.startswith("msg_") and bool(
        record.request_id or (not record.session_id and _looks_unique(message_id))
    )


def _looks_unique(message_id: str) -> bool:
    """A gateway may give every response the same id, or number them afresh in each session."""
    return len(message_id) >= 20 and not _FIXED_ID.fullmatch(message_id[-16:])


class ClaudeRequests(Reader[ClaudeState]):
    states_totals = True
    _tokens: Tokens | None = None
    _size = 0

    def open_response(self, record: Record, message: Message, blocks: list[Block]) -> Response:
        """The response that this line belongs to. Sets `usage`."""
        state = self.state
        # Most lines repeat the usage of the one before.
        if (tokens := message.usage) is None or tokens != self._tokens or record.cost_usd or not self._size:
            self.usage = usage = _measure(tokens, record.cost_usd) if tokens else None
            self.tier = tier_of(tokens.service_tier, tokens.speed, tokens.inference_geo) if tokens else None
            self._size = context_size(usage) if type(usage) is Usage else 0
            self._tokens = None if record.cost_usd else tokens
        usage, size = self.usage, self._size
        name = (message.id or record.request_id or self.record_key(record.uuid))[:MAX_NAME_CHARACTERS]
        response = earlier = state.responses.get(name)
        if response is None or self._is_another(response, record, blocks, size):
            self.counts.assistant_turns += 1
            response = self._identified(record, message, earlier is not None)
            remember(state.responses, name, response, _RECENT_RESPONSES)
        response.user_records, response.prompts = state.user_records, self.counts.prompts
        response.has_stopped = message.stop_reason is not None
        if type(usage) is Usage:
            if size:
                response.input_tokens, response.cache_read_tokens = (
                    usage.input_tokens,
                    usage.cache_read_tokens,
                )
                response.cache_write_tokens = usage.cache_write_tokens
            elif context_size(response):
                # Some gateways report the input on a response's first line only.
                usage.input_tokens, usage.cache_read_tokens = (
                    response.input_tokens,
                    response.cache_read_tokens,
                )
                usage.cache_write_tokens = response.cache_write_tokens
                usage.__post_init__()
        return response

    def _is_another(self, earlier: Response, record: Record, blocks: list[Block], size: int) -> bool:
        """Whether a line with a known id starts a new response. Results may fall between one's lines."""
        has_own_id = earlier.key_source != "request-span"
        if has_own_id and earlier.request_id and record.request_id == earlier.request_id:
            return False
        earlier_size = context_size(earlier)
        was_answered = self.state.user_records > earlier.user_records
        was_prompted = self.counts.prompts > earlier.prompts
        has_other_request = earlier.request_id and record.request_id not in (None, earlier.request_id)
        if has_own_id:
            # A copy of a response has the same input, even under another request's id.
            differs = size and earlier_size and size != earlier_size
            return bool(differs and (was_answered or has_other_request))
        if was_prompted or has_other_request:
            return True
        if size != earlier_size and (earlier.has_stopped or (was_answered and earlier_size)):
            return was_answered or bool(size and earlier_size)
        return was_answered and not (blocks and blocks[0].type == "tool_use")

    def _identified(self, record: Record, message: Message, is_reused: bool) -> Response:
        request_id = record.request_id
        if message.id and not is_reused:
            if _is_from_anthropic(message.id, record):
                return Response(message.id[:MAX_NAME_CHARACTERS], "provider-message-id", request_id)
            if _looks_unique(message.id):
                # It may still be the first of every session. Only a copy has the same input too.
                return Response(
                    f"{message.id[:200]}:{self._size or self.ts_ms}", "provider-message-id", request_id
                )
        if name := message.id or (request_id if is_reused else None):
            # A resume or a fork copies the first line with its time and content, if not its uuid.
            digest = crc32(json.encode(as_json(message)))
            return Response(f"{name[:64]}:{self.ts_ms}:{digest:08x}", "request-span", request_id)
        key = (request_id or self.record_key(record.uuid))[:MAX_NAME_CHARACTERS]
        return Response(key, "request-id" if request_id else "record-id", request_id)

    def side_requests(self, key: str, tokens: MessageTokens) -> None:
        """Requests made on the server that a response's own usage leaves out."""
        main_model, main_tier = self.model, self.tier
        iterations = tokens.iterations or []
        fell_back = any(iteration.type == "fallback_message" for iteration in iterations)
        for number, iteration in enumerate(iterations):
            # An attempt that declined before any output is not billed.
            is_declined = fell_back and iteration.type == "message" and iteration.output_tokens
            if is_declined or iteration.type in ("advisor_message", "compaction"):
                self.use_model(iteration.model or main_model)
                # An advisor does not share the fast mode of the model that asked it.
                is_advisor = iteration.type == "advisor_message"
                self.tier = (
                    tier_of(tokens.service_tier, None, tokens.inference_geo) if is_advisor else main_tier
                )
                self.request(f"{key}:{number}", "request-span", _measure(iteration))
            elif iteration.type not in ("message", "fallback_message"):
                self.not_understood(f"iterations.{type_name(iteration.type)}")
        self.use_model(main_model)
        self.tier = main_tier

    def compare_totals(self, stated: CostState) -> None:
        """Claude Code's totals include subagents and a fork's parent, whose requests are in other files."""
        usages = (
            measure(
                "per-request",
                spent.input_tokens,
                spent.output_tokens,
                None,
                spent.cache_read_input_tokens,
                spent.cache_creation_input_tokens,
            )
            for spent in stated.model_usage.values()
        )
        if self.state.shares_totals or self.header.parent_session_id:
            self.counts.token_differences = {}
        else:
            self.stated_totals(add_up(usage for usage in usages if isinstance(usage, Usage))[0])
