from seshmagic.inventory.resolver import resolve
from seshmagic.protocol.hashes import node_key
from seshmagic.source.reads.items import item_decoder


class Resolved:
    """A story's inventory, with nodes under their short names."""

    def __init__(self, story):
        self.resolution = resolve(story.run, [story.evidence()])
        self.coverage = self.resolution.coverage
        self.state = self.coverage.state
        self.names = {node_key(node.ref): node.ref.local_id for node in self.items("node")}

    def items(self, kind):
        return list(map(item_decoder(kind), self.resolution.sections[kind]))

    @property
    def gaps(self):
        return sorted(
            f"{gap.reason}({','.join(sorted(self.names[key] for key in gap.node_keys))})"
            for gap in self.items("gap")
        )

    @property
    def edges(self):
        return {(edge.parent.local_id, edge.child.local_id): edge.confidence for edge in self.items("edge")}

    @property
    def bindings(self):
        return {(b.owner.local_id, b.transcript.local_id): b.confidence for b in self.items("binding")}

    def memberships(self, name):
        members = [member for member in self.items("membership") if member.node.local_id == name]
        return {(m.phase_id, m.attempt_id, m.segment, m.confidence) for m in members}
