"""Evidence written as short stories.

`P` and `Q` are platform sessions, other capitals are invocations, and lower case names are transcripts.
"""

from collections import defaultdict
from hashlib import sha256

from seshmagic.inventory import evidence as claims
from seshmagic.protocol.inventory import Gap, Proof, Ref, Retraction, Run

SOURCE = "src-1"


def ref(name):
    if name[0].islower():
        return Ref("transcript", SOURCE, name, "claude")
    return Ref("platform" if name[0] in "PQ" else "invocation", SOURCE, name)


def proof(evidence_id, producer="host"):
    return Proof(evidence_id, producer, "1", f"journal:{evidence_id}", "test/1")


class Story:
    """Each method adds claims under a new proof, unless given one as `by`, and returns the story."""

    def __init__(self, execution_id="exec-1", prefix="e"):
        self.run = Run(SOURCE, execution_id)
        self.lists = defaultdict(list)
        self.contract = None
        self._prefix, self._proofs = prefix, 0

    def evidence(self):
        lists = {name: tuple(told) for name, told in self.lists.items()}
        return claims.Evidence(self.run, coverage_contract=self.contract, **lists)

    def batches(self):
        parts = claims.split(self.evidence())
        return [claims.Batch("host", f"{self._prefix}{n}", part) for n, part in enumerate(parts)]

    def proof(self, producer="host"):
        self._proofs += 1
        return proof(f"{self._prefix}{self._proofs}", producer)

    def add(self, name, claim):
        self.lists[name].append(claim)
        return self

    def node(self, name, by=None):
        return self.add("nodes", claims.NodeClaim(ref(name), by or self.proof()))

    def command(self, name):
        return self.add("commands", claims.CommandClaim(ref(name), self.proof()))

    def member(self, name, phase="ph", attempt="a1", confidence="registered", segment=None, by=None):
        by = by or self.proof()
        claim = claims.MembershipClaim(ref(name), self.run, confidence, by, phase, attempt, segment)
        return self.add("memberships", claim)

    def expect(self, *names, contract_id=claims.HOST_CONTRACT, **terms):
        earlier = self.contract.expected_nodes if self.contract else ()
        self.contract = claims.Contract(contract_id, (*earlier, *map(ref, names)), **terms)
        return self

    def register(self, invocation="R", platform="P", phase="ph", attempt="a1"):
        by = self.proof()
        self.member(invocation, phase, attempt, by=by).member(platform, phase, attempt, by=by)
        return self.expect(invocation)

    def life(self, name, *statuses, producer="host", start=1, **last):
        for sequence, status in enumerate(statuses, start):
            details = last if sequence == start + len(statuses) - 1 else {}
            step = claims.LifecycleClaim(ref(name), sequence, status, self.proof(producer), **details)
            self.add("invocation_lifecycle", step)
        return self

    def bind(self, owner, transcript, confidence="registered", segment=None, by=None):
        claim = claims.BindingClaim(ref(owner), ref(transcript), confidence, by or self.proof(), segment)
        return self.add("bindings", claim)

    def edge(self, parent, child, confidence="corroborated", relation="spawn", by=None, **segments):
        claim = claims.EdgeClaim(
            ref(parent), ref(child), relation, confidence, by or self.proof(), **segments
        )
        return self.add("edges", claim)

    def receipt(self, name, availability="present", sequence=0, destination="local", by=None):
        digest = sha256(name.encode()).hexdigest() if availability == "present" else None
        hashes = (digest, digest) if destination == "local" else (f"sha256:{digest}", None)
        claim = claims.CaptureClaim(
            ref(name), availability, sequence, by or self.proof(), destination, *hashes
        )
        return self.add("captures", claim)

    def context(self, child, controller="R", attempt="a1"):
        return self.add(
            "invocation_contexts", claims.ContextClaim(ref(controller), ref(child), attempt, self.proof())
        )

    def native(self, name, root=None, *links):
        """Each link is (parent, child, basis)."""
        told = (claims.NativeRelationship(p, c, "spawn", basis, "test", (1,)) for p, c, basis in links)
        facts = claims.NativeFacts(name, root, tuple(told))
        return self.add("native_transcripts", claims.NativeClaim(ref(name), facts, self.proof()))

    def gap(self, reason, by=None):
        return self.add("acquisition_gaps", claims.GapClaim(Gap(reason, (), ()), by or self.proof()))

    def status(self, sequence, failed, stream="children"):
        claim = claims.StatusClaim(stream, sequence, failed, "child_journal_unreadable", self.proof())
        return self.add("acquisition_statuses", claim)

    def retract(self, target):
        return self.add("retractions", Retraction(target, self.proof(target.producer_id)))

    def end(self, due_at=None):
        return self.add("run_settlement", claims.SettlementClaim("execution_terminal", self.proof(), due_at))

    def deadline(self):
        return self.add("run_settlement", claims.SettlementClaim("settlement_deadline", self.proof()))


def base_run(execution_id="exec-1", life=("launched", "completed"), bound=True, receipt="present"):
    """One registered phase whose agent ran and was captured."""
    story = Story(execution_id).register().life("R", *life)
    if bound:
        story.bind("R", "r")
    return story.receipt("r", receipt) if receipt else story


def delegating_run(delegates, execution_id="exec-1"):
    """A finished run in which each delegate started the next: seven claims for each."""
    story, parent = base_run(execution_id), "r"
    for number in range(delegates):
        child, transcript = f"C{number}", f"c{number}"
        story.context(child).edge(parent, child).bind(child, transcript, "corroborated")
        story.life(child, "launched", "completed").edge(parent, transcript).receipt(transcript)
        parent = transcript
    return story.end()
