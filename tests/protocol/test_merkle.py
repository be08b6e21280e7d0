from functools import cache
from hashlib import sha256

import pytest
from tlog_scales.tlog import ConsistencyProof, InclusionProof

from seshmagic.protocol import merkle

LEAVES = [b"leaf %d" % number for number in range(300)]

# The test vectors of Certificate Transparency.
KNOWN_LEAVES = [
    "",
    "00",
    "10",
    "2021",
    "3031",
    "40414243",
    "5051525354555657",
    bytes(range(0x60, 0x70)).hex(),
]
KNOWN_ROOTS = [
    "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d",
    "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125",
    "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77",
    "d37ee418976dd95753c1c73862b9398fa2a2cf9b4ff0fdfe8b30cd95209614b7",
    "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4",
    "76e67dadbcdf1e10e1b74ddc608abd2f98dfb16fbce75277b5232a127f2087ef",
    "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c",
    "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328",
]


@cache
def tree_hash(start, stop):
    """The RFC's recursive definition."""
    if stop - start < 2:
        return sha256(b"\0" + LEAVES[start] if stop > start else b"").digest()
    split = start + max(2**power for power in range(10) if 2**power < stop - start)
    return sha256(b"\1" + tree_hash(start, split) + tree_hash(split, stop)).digest()


def hashes(path):
    return [tree_hash(*span) for span in path]


def spoilt(proof):
    yield [*proof, tree_hash(0, 1)]
    for at in range(len(proof)):
        yield proof[:at] + proof[at + 1 :]
        yield [*proof[:at], bytes(32), *proof[at + 1 :]]
        yield [*proof[:at], proof[at] + b"\0", *proof[at + 1 :]]


def test_roots_are_the_published_ones():
    tree = merkle.Frontier()
    assert tree.root == sha256().digest()
    for leaf, root in zip(KNOWN_LEAVES, KNOWN_ROOTS, strict=True):
        tree.append(merkle.leaf_hash(bytes.fromhex(leaf)))
        assert tree.root.hex() == root


def test_a_tree_can_be_taken_up_again_from_its_peaks_at_any_size():
    for size, leaf in enumerate(LEAVES):
        tree = merkle.Frontier(size, hashes(merkle.Span(0, size).peaks()))
        completed = tree.append(merkle.leaf_hash(leaf))
        assert tree.root == tree_hash(0, size + 1)
        assert completed == [tree_hash(size + 1 - 2**level, size + 1) for level in range(len(completed))]


def test_every_inclusion_proof_satisfies_an_independent_verifier_and_ours():
    for size in range(1, len(LEAVES) + 1):
        for index in range(size):
            proof, root = hashes(merkle.inclusion_path(index, size)), tree_hash(0, size)
            InclusionProof(index, size, proof).check(tree_hash(index, index + 1), root)
            assert merkle.proves_inclusion(proof, LEAVES[index], index, size, root)


def test_every_consistency_proof_satisfies_an_independent_verifier_and_ours():
    for size in range(len(LEAVES) + 1):
        for old in range(size + 1):
            proof = hashes(merkle.consistency_path(old, size))
            ConsistencyProof(old, size, proof).check(tree_hash(0, old), tree_hash(0, size))
            assert merkle.proves_consistency(proof, old, tree_hash(0, old), size, tree_hash(0, size))


@pytest.mark.parametrize("size", [1, 2, 7, 16, 21])
def test_no_wrong_proof_is_accepted(size):
    root, other = tree_hash(0, size), bytes(32)
    for at in range(size):
        proof = hashes(merkle.inclusion_path(at, size))
        assert not any(merkle.proves_inclusion(bad, LEAVES[at], at, size, root) for bad in spoilt(proof))
        assert not merkle.proves_inclusion(proof, b"another leaf", at, size, root)
        assert [
            i for i in range(-1, size + 1) if merkle.proves_inclusion(proof, LEAVES[at], i, size, root)
        ] == [at]
    for old in range(size + 1):
        proof, old_root = hashes(merkle.consistency_path(old, size)), tree_hash(0, old)
        assert not any(merkle.proves_consistency(bad, old, old_root, size, root) for bad in spoilt(proof))
        assert not merkle.proves_consistency(proof, old, other, size, root)
        assert not (old and merkle.proves_consistency(proof, old, old_root, size, other))
    assert not merkle.proves_consistency([], size + 1, root, size, root)
