"""A test for GenAI's C++ suite, which holds the translated functions to what their Python gave. It needs no model."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from enabler_utils.blocks import Description, Pixels, Shown, View
from enabler_utils.blocks.description import read_settings
from enabler_utils.errors import EnablerError
from enabler_utils.models.files import ModelFiles
from enabler_utils.port.translate import Unit

_SIZES = ((1, 1), (29, 70), (224, 224), (301, 499), (1400, 98), (3000, 4000))
_TOKENS = 24


def expected_values(unit: Unit, description: Description, files: ModelFiles) -> dict[str, Any] | None:
    """For the template. None if the functions take none of the sizes."""
    medium = description.image
    views = next((one.views for one in medium.inputs.values() if isinstance(one, Pixels)), None)
    settings = read_settings(medium.settings or description.settings, files)

    def cases() -> Iterator[str]:
        for height, width in _SIZES if views else ():
            shown = Shown(View(height, width), tokens=_TOKENS)
            with suppress(ValueError, ArithmeticError, EnablerError, NotImplementedError):
                made = views(shown, settings) if views else []
                sizes = [side for step in made[0].steps for side in (step.height, step.width)] if made else []
                prompt = unit.literal(medium.prompt(shown, settings)).text
                yield f"{{{height}, {width}, {len(made)}, {{{', '.join(map(str, sizes))}}}, {prompt}}}"

    if not (found := list(cases())):
        return None
    names = {"views": unit.add(views).name, "prompt": unit.add(medium.prompt).name}
    return {"settings": unit.literal(settings).text, "cases": found, "tokens": _TOKENS, **names}
