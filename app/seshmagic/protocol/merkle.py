"""RFC 9162 Merkle trees over SHA-256. Provers and verifiers share one description of each proof."""

from collections.abc import Sequence
from functools import reduce
from hashlib import sha256
from typing import NamedTuple

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


class Span(NamedTuple):
    """The subtree over leaves `start` to `stop`, without `stop`."""

    start: int
    stop: int

    def peaks(self) -> list["Span"]:
        """The perfect subtrees that it is made of, from the left. Their hashes never change."""
        peaks, start = [], self.start
        while start < self.stop:
            peaks.append(Span(start, start + (1 << (self.stop - start).bit_length() - 1)))
            start = peaks[-1].stop
        return peaks

    def halves(self) -> tuple["Span", "Span"]:
        middle = self.start + (1 << (self.stop - self.start - 1).bit_length() - 1)
        return Span(self.start, middle), Span(middle, self.stop)


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root_of(peak_hashes: Sequence[bytes]) -> bytes:
    if not peak_hashes:
        return EMPTY_ROOT
    return reduce(lambda right, left: node_hash(left, right), reversed(peak_hashes))


class Frontier:
    """All that is needed of a tree to extend it: its size, and the hashes of its peaks."""

    def __init__(self, size: int = 0, peak_hashes: Sequence[bytes] = ()) -> None:
        self.size = size
        self._peaks = list(peak_hashes)

    @property
    def root(self) -> bytes:
        return root_of(self._peaks)

    def append(self, hashed_leaf: bytes) -> list[bytes]:
        """Gives the hashes of the perfect subtrees that end with this leaf: of 1 leaf, of 2, of 4..."""
        completed = [hashed_leaf]
        self.size += 1
        while self.size % (1 << len(completed)) == 0:
            completed.append(node_hash(self._peaks.pop(), completed[-1]))
        self._peaks.append(completed[-1])
        return completed


def inclusion_path(index: int, size: int) -> list[Span]:
    """The subtrees whose hashes prove leaf `index`. Needs `index < size`."""
    path, tree = [], Span(0, size)
    while tree.stop - tree.start > 1:
        left, right = tree.halves()
        tree, sibling = (left, right) if index < left.stop else (right, left)
        path.append(sibling)
    return path[::-1]


def consistency_path(old_size: int, size: int) -> list[Span]:
    """The subtrees whose hashes prove that a tree begins with an older one. Needs `old_size <= size`."""
    path, tree = [], Span(0, size)
    while old_size and tree.stop != old_size:
        left, right = tree.halves()
        tree, sibling = (left, right) if old_size <= left.stop else (right, left)
        path.append(sibling)
    # The verifier already has the hash of a subtree that starts at 0: it is the old root.
    return ([tree] if tree.start else []) + path[::-1]


def proves_inclusion(hashes: Sequence[bytes], leaf: bytes, index: int, size: int, root: bytes) -> bool:
    if not 0 <= index < size or not _fit(hashes, path := inclusion_path(index, size)):
        return False
    climbed = leaf_hash(leaf)
    for sibling, hashed in zip(path, hashes, strict=True):
        climbed = node_hash(hashed, climbed) if sibling.start < index else node_hash(climbed, hashed)
    return climbed == root


def proves_consistency(
    hashes: Sequence[bytes], old_size: int, old_root: bytes, size: int, root: bytes
) -> bool:
    if not 0 <= old_size <= size or not _fit(hashes, path := consistency_path(old_size, size)):
        return False
    if old_size == 0:
        return old_root == EMPTY_ROOT and (size > 0 or root == EMPTY_ROOT)
    old = new = old_root
    for subtree, hashed in zip(path, hashes, strict=True):
        if subtree.stop == old_size:
            old = new = hashed
        elif subtree.stop < old_size:
            old, new = node_hash(hashed, old), node_hash(hashed, new)
        else:
            new = node_hash(new, hashed)
    return (old, new) == (old_root, root)


def _fit(hashes: Sequence[bytes], path: Sequence[Span]) -> bool:
    return len(hashes) == len(path) and all(len(hashed) == HASH_BYTES for hashed in hashes)
