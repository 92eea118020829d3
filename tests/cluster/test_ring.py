import random
import subprocess
import sys
from collections import Counter
from itertools import pairwise

import pytest

from hermes_gw.cluster.ring import Ring
from hermes_gw.core import ids

NODES = [f"node-{number}" for number in range(20)]
KEYS = [f"key {number}" for number in range(200)]


def test_a_million_sessions_spread_evenly_and_a_new_node_takes_only_its_share(monkeypatch):
    chance = random.Random(1)
    monkeypatch.setattr(ids, "random_bytes", lambda: chance.randbytes(16))
    before, after = Ring(NODES), Ring([*NODES, "new"])
    sessions = (ids.session_id(1_790_000_000_000 + number // 10, number % 20, "api") for number in range(1_000_000))
    moves = Counter((before.owner(session), after.owner(session)) for session in sessions)

    held = {node: moves[node, node] + moves[node, "new"] for node in NODES}
    moved = sum(moves[node, "new"] for node in NODES)
    assert all(new in (old, "new") for old, new in moves)
    assert max(held.values()) <= 1.15 * 1_000_000 / 20
    assert moved == pytest.approx(1_000_000 / 21, rel=0.15)
    assert before.shares() == pytest.approx({node: count / 1_000_000 for node, count in held.items()}, abs=0.001)


def test_successors_are_the_owners_as_nodes_leave():
    nodes = NODES[:4]
    ring = Ring(nodes)
    for key in KEYS[:10]:
        order = ring.successors(key)
        assert sorted(order) == nodes
        assert [Ring(order[gone:]).owner(key) for gone in range(4)] == order


def test_another_process_with_the_nodes_in_another_order_agrees():
    program = f"from hermes_gw.cluster.ring import Ring; print(*map(Ring({NODES[::-1] * 2}).owner, {KEYS}))"
    answer = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert answer.stdout.split() == list(map(Ring(NODES).owner, KEYS))


def test_arcs_cover_the_ring():
    arcs = Ring(NODES[:3]).arcs()
    assert (arcs[0][0], arcs[-1][1]) == (0, 1)
    assert all(left[1] == right[0] and left[2] != right[2] for left, right in pairwise(arcs))
    assert Ring(["alone"]).arcs() == [(0, 1, "alone")]


def test_an_empty_ring_has_no_owner():
    ring = Ring([])
    assert (ring.successors("key"), ring.shares(), ring.arcs()) == ([], {}, [])
    with pytest.raises(LookupError, match="no nodes"):
        ring.owner("key")
