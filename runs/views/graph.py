"""Draw the rows of a run's tree as a graph."""

from atfgraph.wording import duration
from runs.views.diagram import Box, Diagram
from runs.views.tree import Row


def graph_of(rows: list[Row], query: str, here: str) -> Diagram:
    """Each leaf has a line of its own, and a parent sits level with its first child."""
    diagram, boxes, line = Diagram([]), dict[str, Box](), -1
    for row in rows:
        if row.tally is not None and not row.hidden:
            continue
        if not diagram.boxes or row.depth <= diagram.boxes[-1].column:
            line += 1
        if step := row.step:
            note = f"{step.status.replace('_', ' ')} · {duration(step.created_at, step.finished_at)}"
            box = boxes[row.id] = Box(row.id, step.target, note, step.status, f"?step={row.id}{query}", row.depth, line)
        else:
            title, note = f"{row.hidden:,} more", f"of {row.total:,}"
            box = Box(f"more-{row.id}", title, note, "fold", f"{here}&more={row.id}", row.depth, line)
        diagram.boxes.append(box)
        if row.parent_id:
            diagram.join(boxes[row.parent_id], box)
    return diagram
