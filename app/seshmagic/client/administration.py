"""What an admin token manages: tokens, sources, policy and redaction rules."""

from collections.abc import Iterator

import msgspec

from seshmagic.client.connection import Connection, decode_reply, segment
from seshmagic.protocol.administration import (
    IssuedToken,
    NewRule,
    NewToken,
    Policy,
    PolicyPreview,
    Retirement,
    Revocation,
    RuleInfo,
    RulePreview,
    ScrubReport,
)
from seshmagic.protocol.replies import Page, TokenInfo

_RULES = "/v1/redaction/rules"


class Administration:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def issue_token(self, new: NewToken) -> IssuedToken:
        return self._connection.post("/v1/tokens", new, IssuedToken)

    def list_tokens(self) -> list[TokenInfo]:
        return self._connection.get("/v1/tokens", Page[TokenInfo]).items

    def revoke_token(self, id_or_secret: str) -> TokenInfo:
        return self._connection.post("/v1/tokens/revoke", Revocation(id_or_secret), TokenInfo)

    def retire_source(self, name: str) -> Retirement:
        return decode_reply(
            self._connection.request("POST", f"/v1/sources/{segment(name)}/retire"), Retirement
        )

    def policy(self) -> Policy:
        return self._connection.get("/v1/policy", Policy)

    def preview_policy(self, policy: Policy) -> PolicyPreview:
        return self._connection.post("/v1/policy/preview", policy, PolicyPreview)

    def set_policy(self, policy: Policy) -> Policy:
        reply = self._connection.request("PUT", "/v1/policy", body=msgspec.json.encode(policy))
        return decode_reply(reply, Policy)

    def preview_rule(self, rule: NewRule) -> Iterator[RulePreview]:
        """One part of the search at a time, to its end."""
        cursor = None
        while True:
            part = self._connection.post("/v1/redaction/preview", rule, RulePreview, {"cursor": cursor})
            yield part
            if (cursor := part.next_cursor) is None:
                return

    def add_rule(self, rule: NewRule) -> RuleInfo:
        return self._connection.post(_RULES, rule, RuleInfo)

    def rules(self) -> list[RuleInfo]:
        return self._connection.get(_RULES, Page[RuleInfo]).items

    def scrub_report(self, rule_id: str) -> ScrubReport:
        return self._connection.get(f"{_RULES}/{segment(rule_id)}", ScrubReport)

    def remove_rule(self, rule_id: str) -> None:
        self._connection.request("DELETE", f"{_RULES}/{segment(rule_id)}")
