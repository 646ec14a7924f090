"""Which mends are worth a try."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from enabler_utils.core.progress import announce
from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.hypothesis import Repair, all_causes
from enabler_utils.diagnosis.mend import Mend, files, template
from enabler_utils.errors import EnablerError
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN

Chosen = tuple[str | None, Mend]  # with the cause that it is for
# Each yields only where the two folders differ.
RESTORATIONS = (
    template.restore_template,
    files.restore_tokenizer,
    files.restore_image_settings,
    files.restore_video_settings,
    files.restore_generation_settings,
)
# For any cause at the stage, named or not.
_BY_STAGE: dict[Stage, tuple[Repair, ...]] = {
    Stage.TOKENS: (files.convert_tokenizer_again, template.simplify_template),
    Stage.PROCESSOR: (files.spell_out_image_settings,),
}


def _made_by(repair: Repair, case: Case) -> Iterator[Mend]:
    """Those that change something, without the files that stay as they are."""
    folder = case.candidate.folder
    try:
        for mend in repair(case):
            held = {name: (folder / name).read_bytes() for name in mend.files if (folder / name).is_file()}
            mend = replace(mend, files={name: new for name, new in mend.files.items() if new != held.get(name)})
            if mend != Mend(""):
                yield mend
    except (Untestable, EnablerError) as reason:  # the fault is then among those that are left
        announce(f"A change could not be tried: {reason}")


def _repairs_of(cause: str) -> Sequence[Repair]:
    return known.repairs if (known := all_causes().get(cause)) else ()


def restoration(case: Case, repair: Repair, causes: Sequence[str]) -> Chosen | None:
    cause = next((cause for cause in causes if repair in _repairs_of(cause)), None)
    return next(((cause, mend) for mend in _made_by(repair, case)), None)


def mends_for(case: Case, causes: Sequence[str]) -> Iterator[Chosen]:
    """Beyond the restorations. They are made as they are asked for, since some take a while."""
    general = (*_BY_STAGE.get(case.result.stage, ()), files.restore_model_settings)
    own = [(cause, repair) for cause in causes for repair in _repairs_of(cause)]
    made: list[Repair] = list(RESTORATIONS)
    for cause, repair in (*own, *((next(iter(causes), UNKNOWN), repair) for repair in general)):
        if repair not in made:
            made.append(repair)
            yield from ((cause, mend) for mend in _made_by(repair, case))
