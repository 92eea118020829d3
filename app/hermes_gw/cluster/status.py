"""What an admin is shown of the cluster."""

from collections import Counter
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from hermes_gw.cluster.members import Member

if TYPE_CHECKING:
    from hermes_gw.cluster.node import Node

State = Literal["alive", "suspected", "dead"]
TWO_BOXES = (
    "Two boxes hold two copies, but have no majority once one dies: the other then answers 503 until it is back, or "
    "until `hermes-gw cluster rescue`. Join a third to fail over."
)


class NodeStatus(Struct, frozen=True):
    id: str
    state: State
    address: str
    voter: bool
    leads: bool
    draining: bool
    share: float
    """Of the ring."""
    turns: int | None
    behind: int | None
    """Messages of the log that the furthest node has applied and this one has not."""
    release: str | None
    differs: list[str]
    """The sections of its configuration that are not like most nodes'."""
    problem: str | None


class Status(Struct, frozen=True):
    nodes: list[NodeStatus] = []
    """None on a single box."""
    this: str | None = None
    notes: list[str] = []


def of_stopped(members: list[Member]) -> Status:
    nodes = [
        NodeStatus(
            m.id, "suspected", f"{m.address}:{m.port}", bool(m.voter), False, False, 0, None, None, None, [], None
        )
        for m in members
    ]
    return Status(nodes, None, ["This gateway is not running, so it hears no node."] if nodes else [])


def of_node(node: "Node") -> Status:
    view, heard = node.view, node.heartbeats
    beats = {id: beat for id, beat in heard.beats.items() if id in view.members and not heard.is_silent(id)}
    beats[node.id] = node.own_beat()
    shares, furthest = view.ring.shares() if view.ring else {}, max(beat.cursor for beat in beats.values())
    dead = heard.confirmed(view)
    # In a tie, this node's own configuration counts as the usual one.
    all = [beats[id].settings for id in sorted(beats, key=lambda id: id != node.id)]
    usual = {section: Counter(each.get(section) for each in all).most_common(1)[0][0] for section in all[0]}

    def shown(member: Member) -> NodeStatus:
        beat, is_dead = beats.get(member.id), member.epoch is None or member.id in dead
        return NodeStatus(
            member.id,
            "dead" if is_dead else "suspected" if heard.is_silent(member.id, member.epoch) else "alive",
            f"{member.address}:{member.port}",
            bool(member.voter),
            view.working[:1] == [member.id],
            bool(member.draining),
            shares.get(member.id, 0),
            beat.turns if beat else None,
            furthest - beat.cursor if beat else None,
            beat.release if beat else None,
            [
                section
                for section, digest in usual.items()
                if beat and beat.settings and beat.settings.get(section) != digest
            ],
            beat.problem or beat.damage if beat else None,
        )

    notes = [*filter(None, [node.problem]), *[TWO_BOXES] * (len(view.voters) == 2)]
    return Status(list(map(shown, view.members.values())), node.id, notes)
