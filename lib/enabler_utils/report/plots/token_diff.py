"""Two token sequences, aligned. It is HTML, since a browser has a font for every script."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import groupby, zip_longest
from typing import Literal, NamedTuple

from markupsafe import Markup

from enabler_utils.errors import BadInput
from enabler_utils.models.video import video_token_id
from enabler_utils.report.html import tag, tint
from enabler_utils.report.markup import Fragment, badge, heading, note, paragraph, stack
from enabler_utils.report.plots.canvas import plot
from enabler_utils.report.plots.selection import Subject, choose
from enabler_utils.report.wording import counted, plain
from enabler_utils.runners.traces.assembly import PROMPT_IDS
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.results import Comparison
from enabler_utils.verdict.stages.generation import IDS
from enabler_utils.verdict.stages.tokens import first_difference

_CONTEXT, _MAX_COLUMNS, _MAX_ALIGNED = 40, 400, 1500


class Run(NamedTuple):
    token: int
    position: int
    length: int  # more than 1 only for image placeholders


Column = tuple[Run | None, Run | None]


@plot
def token_diff(
    comparison: Comparison,
    probe: str | None = None,
    turn: int | None = None,
    stage: Literal["tokens", "generation"] = "tokens",
) -> Fragment:
    """The prompt's ids or the generated ones, with the reference above the candidate."""
    if stage not in ("tokens", "generation"):
        raise BadInput(f"token_diff has no stage {stage!r}. Give 'tokens' or 'generation'.")
    key = PROMPT_IDS if stage == "tokens" else IDS
    subject = choose(comparison, [Stage(stage)], probe, turn, lambda pair: pair.has(key))
    theirs, ours = (ids.tolist() for ids in subject.pair.get(key))
    files = subject.pair.files
    placeholders = [files.image_token_id, video_token_id(files)] if stage == "tokens" else []
    columns = list(_align(_runs(theirs, placeholders), _runs(ours, placeholders)))
    title = f"{'Prompt' if stage == 'tokens' else 'Generated'} tokens: {subject.name}"
    legend = (
        f"Above: {subject.sides[0]}, {counted(len(theirs), 'id')}. Below: {subject.sides[1]}, "
        f"{counted(len(ours), 'id')}. Special tokens are blue, · is a space and ↵ a line break. "
        "Point at a token for its id and position."
    )
    return stack(
        heading(title),
        paragraph(badge(subject.verdict), " ", subject.of_turn.decisive.detail),
        tag("div", *(_draw(subject, column) for column in columns[:_MAX_COLUMNS])),
        note("The rest is not shown. " if len(columns) > _MAX_COLUMNS else "", legend),
    )


def _runs(ids: list[int], placeholders: list[int | None]) -> list[Run]:
    runs = []
    for token, group in groupby(enumerate(ids), key=lambda item: item[1]):
        places = [position for position, _ in group]
        runs += [Run(token, places[0], len(places))] if token in placeholders else [Run(token, p, 1) for p in places]
    return runs


def _align(theirs: list[Run], ours: list[Run]) -> Iterator[Column | int]:
    """A number stands for that many equal columns that are left out."""
    same = first_difference([run.token for run in theirs], [run.token for run in ours])
    columns: list[Column] = list(zip(theirs[:same], ours[:same], strict=True))
    a, b = (side[same : same + _MAX_ALIGNED] for side in (theirs, ours))  # matching takes quadratic time
    matcher = SequenceMatcher(None, [run.token for run in a], [run.token for run in b], autojunk=False)
    for _, a_start, a_end, b_start, b_end in matcher.get_opcodes():
        columns += zip_longest(a[a_start:a_end], b[b_start:b_end])
    columns += zip_longest(theirs[same + len(a) :], ours[same + len(b) :])
    for equal, group in groupby(columns, key=_is_equal):
        stretch = list(group)
        if equal and len(stretch) > 2 * _CONTEXT + 10:
            yield from stretch[:_CONTEXT]
            yield len(stretch) - 2 * _CONTEXT
            yield from stretch[-_CONTEXT:]
        else:
            yield from stretch


def _is_equal(column: Column) -> bool:
    theirs, ours = column
    return bool(theirs and ours and (theirs.token, theirs.length) == (ours.token, ours.length))


def _draw(subject: Subject, column: Column | int) -> Markup:
    if isinstance(column, int):
        cells = [tag("div", f"… {column:,} equal …"), tag("div", "\u00a0")]
    else:
        cells = [_cell(subject, run, column) for run in column]
    return tag("div", *cells, class_="ve-pair", style="display:inline-block;margin:0 2px 8px 0")


def _cell(subject: Subject, run: Run | None, column: Column) -> Markup:
    if run is None:
        return tag("div", "∅", style=tint("diverged", 0.12), title="no token here")
    text, special = plain(subject.pair.vocabulary.piece(run.token), 60), subject.pair.files.added_tokens.values()
    if run.length > 1:
        text += f" \u00d7{run.length}"
    if _is_equal(column):
        style = tint("info", 0.3) if run.token in special else tint("plain", 0.14)
    elif len({side and side.token for side in column}) == 1:  # only the count differs, which the image decides
        style = tint("warning", 0.5) + ";font-weight:bold"
    else:
        text, style = f"{text} ({run.token})", tint("diverged", 0.45) + ";font-weight:bold"
    return tag("div", text, style=style, title=f"id {run.token} at {run.position}")
