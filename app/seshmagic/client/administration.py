"""What an admin token manages: tokens, sources, people, policy and redaction rules."""

from collections.abc import Iterator, Sequence

from seshmagic.client.arguments import Values
from seshmagic.client.connection import Feature, segment
from seshmagic.protocol.administration import (
    MAX_CHOSEN_DELETIONS,
    ChosenDeletions,
    Deletion,
    IssuedToken,
    NewRule,
    NewToken,
    Policy,
    PolicyPreview,
    RecoveryPolicy,
    Retirement,
    Revocation,
    RuleInfo,
    RulePreview,
    ScrubReport,
    SettledDeletions,
)
from seshmagic.protocol.people import AssignedSource, Assignment, Person, Removal
from seshmagic.protocol.replies import Page, TokenInfo

_RULES = "/v1/redaction/rules"


class Administration(Feature):
    def issue_token(self, new: NewToken) -> IssuedToken:
        return self._connection.post("/v1/tokens", new, IssuedToken)

    def list_tokens(self) -> list[TokenInfo]:
        return self._connection.get("/v1/tokens", Page[TokenInfo]).items

    def revoke_token(self, id_or_secret: str) -> TokenInfo:
        return self._connection.post("/v1/tokens/revoke", Revocation(id_or_secret), TokenInfo)

    def retire_source(self, name: str) -> Retirement:
        return self._connection.call("POST", f"/v1/sources/{segment(name)}/retire", Retirement)

    def assign_source(self, name: str, assignment: Assignment) -> AssignedSource:
        return self._connection.post(f"/v1/sources/{segment(name)}/assign", assignment, AssignedSource)

    def list_people(self) -> list[Person]:
        return self._connection.get("/v1/people", Page[Person]).items

    def remove_person(self, email: str) -> Removal:
        return self._connection.call("DELETE", "/v1/people", Removal, {"email": email})

    def policy(self) -> Policy:
        return self._connection.get("/v1/policy", Policy)

    def preview_policy(self, policy: Policy) -> PolicyPreview:
        return self._connection.post("/v1/policy/preview", policy, PolicyPreview)

    def set_policy(self, policy: Policy) -> Policy:
        return self._connection.call("PUT", "/v1/policy", Policy, body=policy)

    def recovery_policy(self) -> RecoveryPolicy:
        return self._connection.get("/v1/policy/recovery", RecoveryPolicy)

    def set_recovery_policy(self, policy: RecoveryPolicy) -> RecoveryPolicy:
        return self._connection.call("PUT", "/v1/policy/recovery", RecoveryPolicy, body=policy)

    def deletions(self, source_instance_id: Values = None) -> Iterator[Deletion]:
        """What sources have deleted and can still be restored, newest first."""
        return self._connection.items("/v1/deletions", Deletion, {"source_instance_id": source_instance_id})

    def restore_deletions(self, ids: Sequence[int]) -> SettledDeletions:
        return self._settle("restore", ids)

    def purge_deletions(self, ids: Sequence[int]) -> SettledDeletions:
        return self._settle("purge", ids)

    def _settle(self, verdict: str, ids: Sequence[int]) -> SettledDeletions:
        outcome = SettledDeletions([], [])
        for low in range(0, len(ids), MAX_CHOSEN_DELETIONS):
            chosen = ChosenDeletions(list(ids[low : low + MAX_CHOSEN_DELETIONS]))
            part = self._connection.post(f"/v1/deletions/{verdict}", chosen, SettledDeletions)
            outcome.settled += part.settled
            outcome.skipped += part.skipped
        return outcome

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
