"""Probes for the proof of a repair, which had no part in finding it."""

from collections.abc import Sequence
from random import Random

from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Message, Probe, Turn
from enabler_utils.probes.video import moving_card

_LENGTH = 12
_TEXTS = (
    "Café prices rose by 12.5% in 2031; WHY? 你好",
    'List "three" rivers,\n\tone to a line: naïve or not.',
    "Is 7 * 13 = 91? Answer (briefly) in Español, Ñandú!",
    "def f(x): return x ** 2  # What's this? Привет",
)


def fresh_probes(asked: Sequence[Probe], round_: int, with_chat: bool) -> list[Probe]:
    """Text, a picture, and the further kinds that were asked. Each round has other texts and sizes."""
    random, text, tag = Random(round_), _TEXTS[round_ % len(_TEXTS)], f"-{round_ + 1}" * bool(round_)
    wide, tall = (
        (random.randint(260, 420), random.randint(130, 250)),
        (random.randint(60, 120), random.randint(130, 200)),
    )
    first, second = card(*wide, 100 + round_), card(*tall, 200 + round_)
    probes = [
        Probe.ask(f"fresh-text{tag}", text, max_new_tokens=_LENGTH),
        Probe.ask(f"fresh-wide{tag}", first, "Name the colours.", max_new_tokens=_LENGTH),
        Probe.ask(f"fresh-tall{tag}", second, text, max_new_tokens=_LENGTH),
    ]
    turns = [turn for probe in asked for turn in probe.turns]
    if with_chat or any(probe.chat for probe in asked) or any(turn.earlier for turn in turns):
        system = (Message("system", ("Be exact.",)),) * any(m.role == "system" for one in turns for m in one.earlier)
        probes.append(Probe(f"fresh-chat{tag}", (Turn((second, "Look."), 4, system), Turn((text,), 4)), chat=True))
    if videos := [video for probe in asked for video in probe.videos]:
        clip = moving_card(*tall, len(videos[0].taken), videos[0].fps, 300 + round_)
        probes.append(Probe.ask(f"fresh-video{tag}", clip, "What changes?", max_new_tokens=4))
    return probes
