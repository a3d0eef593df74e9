"""The picture of a session's checkpoints: a row for each, a lane for each branch, and why each is kept."""

from dataclasses import dataclass

from django.db.models import Count, Sum

from agenthost.admin import altered
from agenthost.admin.outline import Node
from checkpoints_app import liveness
from checkpoints_app.models import Checkpoint
from sessions_app import codec
from sessions_app.models import Session
from sessions_app.scopes import Owner

ROW_HEIGHT, LANE_WIDTH, MAX_LANES, MAX_ROWS = 52, 18, 5, 200
OBSOLETE = "Nothing can reach it, so pruning will delete it"
UNSURE = "Pruning deletes it unless a turn on another page needs it"
_TONES = {
    liveness.ENDS_A_TURN: "ends",
    liveness.RUNNING: "running",
    liveness.BASE: "base",
    liveness.HELD: "held",
    OBSOLETE: "obsolete",
    UNSURE: "base",
}


@dataclass(frozen=True, kw_only=True)
class Dot:
    checkpoint: Checkpoint
    name: str
    turn: Node
    reason: str
    tone: str
    x: int
    y: int
    # `y`, in hundredths of the height. The picture is stretched to rows that fit their text.
    top: str
    # An SVG path to its nearest ancestor, which is dashed if what lay between is pruned or not shown.
    edge: str
    dashed: bool

    @property
    def is_kept(self) -> bool:
        return self.reason not in (OBSOLETE, UNSURE)


@dataclass(frozen=True, kw_only=True)
class Lineage:
    dots: list[Dot]
    stored: int
    pruned: int
    size: int
    width: int
    height: int


def draw(session: Session, nodes: list[Node], *, whole: bool, revealed: bool) -> Lineage:
    """The checkpoints that these turns wrote, with totals for the session.

    Unless the session is small enough to be read `whole`, only these turns count as a reason to keep one.
    """
    user = session.end_user
    owner, held = user.as_owner(), user.held_since is not None
    turns = {node.id: node for node in nodes}
    survey = liveness.survey(
        owner, session, held=held, resumable_turns=user.tenant.resumable_turns, among=None if whole else turns
    )
    stored = Checkpoint.objects.filter(session_id=session.id)
    totals = stored.aggregate(count=Count("position"), size=Sum("stored_size", default=0))
    written = Checkpoint.objects.filter(turn_id__in=turns).defer("payload", "bases")
    rows = list(written.order_by("-position")[:MAX_ROWS])[::-1]
    lanes = {branch: lane for lane, branch in enumerate(sorted({turns[row.turn_id].branch for row in rows}))}

    dots: dict[int | None, Dot] = {}
    newest: dict[int, Dot] = {}
    for index, row in enumerate(rows):
        turn = turns[row.turn_id]
        x = LANE_WIDTH // 2 + lanes[turn.branch] % MAX_LANES * LANE_WIDTH
        y = ROW_HEIGHT // 2 + index * ROW_HEIGHT
        above = dots.get(row.parent) or _inherited(turn, newest)
        reason = survey.reasons.get(row.position, OBSOLETE if whole else UNSURE)
        dots[row.position] = newest[turn.id] = Dot(
            checkpoint=row,
            name=_name(owner, row, revealed),
            turn=turn,
            reason=reason,
            tone=_TONES[reason],
            x=x,
            y=y,
            top=f"{100 * (index + 0.5) / len(rows):.3f}",
            edge=_edge(above, x, y) if row.parent else "",
            dashed=row.parent not in dots,
        )
    return Lineage(
        dots=list(dots.values()),
        stored=totals["count"],
        pruned=session.checkpoint_count - totals["count"],
        size=totals["size"],
        width=min(len(lanes), MAX_LANES) * LANE_WIDTH,
        height=len(rows) * ROW_HEIGHT,
    )


def _name(owner: Owner, row: Checkpoint, revealed: bool) -> str:
    with altered.tolerating(owner):
        label = codec.read(owner, row, "label").decode() if revealed else ""
        return label or ("State" if row.is_state else "Checkpoint")
    return altered.NOTE


def _inherited(turn: Node | None, newest: dict[int, Dot]) -> Dot | None:
    while turn and turn.id not in newest:
        turn = turn.parent
    return newest[turn.id] if turn else None


def _edge(above: Dot | None, x: int, y: int) -> str:
    if above is None:
        return f"M{x} {y - ROW_HEIGHT // 2}V{y}"
    # It leaves its ancestor's lane at once, so that it crosses no dot on the way down.
    bend = above.y + ROW_HEIGHT // 2
    return f"M{above.x} {above.y}C{above.x} {bend} {x} {above.y} {x} {bend}V{y}"
