"""Which mends are worth a try for a fault."""

from collections.abc import Iterator
from contextlib import suppress

from enabler_utils.diagnosis.case import Case, Untestable
from enabler_utils.diagnosis.hypothesis import Repair, all_causes
from enabler_utils.diagnosis.mend import Mend
from enabler_utils.diagnosis.mend.settings import (
    restore_image_settings,
    restore_model_settings,
    restore_video_settings,
    spell_out_image_settings,
)
from enabler_utils.diagnosis.mend.template import restore_template, simplify_template
from enabler_utils.diagnosis.mend.tokenizer import convert_tokenizer_again
from enabler_utils.errors import EnablerError
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.cause import UNKNOWN

_OF_MEDIA = (restore_image_settings, restore_video_settings)
# For any cause, named or not: what feeds the stage is made to agree with the reference.
_BY_STAGE: dict[Stage, tuple[Repair, ...]] = {
    Stage.TOKENS: (restore_template, *_OF_MEDIA, convert_tokenizer_again, simplify_template),
    Stage.PROCESSOR: (*_OF_MEDIA, spell_out_image_settings),
    Stage.VISION: _OF_MEDIA,
    Stage.PLACEMENT: _OF_MEDIA,
}


def mends_for(case: Case, causes: list[str]) -> Iterator[tuple[str, Mend]]:
    """Each with the cause that it is for. They are made as they are asked for, since some take a while."""
    known, lead = all_causes(), next(iter(causes), UNKNOWN)
    own = [(cause, repair) for cause in causes if cause in known for repair in known[cause].repairs]
    general = [(lead, repair) for repair in (*_BY_STAGE.get(case.result.stage, ()), restore_model_settings)]
    made: list[Repair] = []
    for cause, repair in (*own, *general):
        if repair not in made:
            made.append(repair)
            with suppress(Untestable, EnablerError):  # the fault is then among those that are left
                yield from ((cause, mend) for mend in repair(case))
