"""The records of a Claude Code transcript, as far as they are read."""

from msgspec import Raw, field

from seshmagic.harnesses.base.parsing import ABSENT, CamelRecord, Content, NativeRecord, Time
from seshmagic.harnesses.model import Hunk
from seshmagic.harnesses.usage import Counter


class Block(NativeRecord):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = ABSENT
    tool_use_id: str | None = None
    content: Content = None
    is_error: bool | None = None


class CacheWrites(NativeRecord):
    ephemeral_5m_input_tokens: Counter = None
    ephemeral_1h_input_tokens: Counter = None


class Tokens(NativeRecord):
    input_tokens: Counter = None
    output_tokens: Counter = None
    cache_read_input_tokens: Counter = None
    cache_creation_input_tokens: Counter = None
    cache_creation: CacheWrites | None = None


class Message(NativeRecord):
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    content: str | list[Block] | None = None
    usage: Tokens | None = None


class Attachment(CamelRecord):
    type: str | None = None
    command_mode: str | None = None
    prompt: Content = None


class Record(CamelRecord):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    request_id: str | None = None
    timestamp: Time = None
    cwd: str | None = None
    git_branch: str | None = None
    version: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    message: Message | None = None
    tool_use_result: Raw = ABSENT
    attachment: Attachment | None = None
    content: Content = None
    summary: str | None = None
    ai_title: str | None = None
    custom_title: str | None = None
    reason: str | None = None
    error: Raw = ABSENT
    continued_in_session_id: str | None = None
    cost_usd: float | None = field(default=None, name="costUSD")


class Outcome(CamelRecord):
    agent_id: str | None = None
    structured_patch: list[Hunk] | None = None
    user_modified: bool | None = None
