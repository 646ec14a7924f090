"""What the samples that fail a check have in common."""

from collections.abc import Sequence

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.samples import Flag, Sample
from enabler_utils.verdict.vocabulary import Vocabulary


def _traits(probe: Probe) -> set[str]:
    roles = {message.role for turn in probe.turns for message in turn.messages}
    has = {
        "a system prompt": "system" in roles,
        "a history": "assistant" in roles,
        "tools": "tool" in roles or "tools" in probe.template_arguments,
        "a picture": probe.pictures,
        "several pictures": probe.pictures[1:],
        "a video": probe.videos,
        "no media": not probe.media,
    }
    sizes = {"a picture of {}x{}".format(*picture.size) for picture in probe.pictures}
    return sizes | {name for name, is_there in has.items() if is_there}


def shared_traits(chosen: Sequence[Sample], samples: Sequence[Sample]) -> list[str]:
    """Those that all the chosen have, and under half of the others."""
    names = {sample.name for sample in chosen}
    others = [_traits(sample.expected.probe) for sample in samples if sample.name not in names]
    shared = set.intersection(*(_traits(sample.expected.probe) for sample in chosen))
    return sorted(trait for trait in shared if sum(trait in one for one in others) < len(others) / 2)


def what_happened(flag: Flag | None, sample: Sample, reference: ModelFiles, candidate: ModelFiles) -> str:
    theirs, ours, piece = sample.expected.answer, sample.answer, Vocabulary(reference).piece
    if flag == "prompt":
        return (
            f"In {sample.name} it has {ours.prompt.tokens} tokens, {ours.prompt.media_tokens} of them for media, "
            f"against {theirs.prompt.tokens} and {theirs.prompt.media_tokens}."
        )
    if flag != "decoding" or (step := sample.departure) is None:
        return f"{ours.raised.rstrip('.')}." if ours.raised else ""
    if step < min(len(theirs.ids), len(ours.ids)):
        taken, wanted = piece(ours.ids[step]), piece(theirs.ids[step])
        return f"In {sample.name} it takes {taken} for {wanted}: compare the two generation_config.json."
    stop, runs_on = theirs.ids[step - 1], len(ours.ids) > step
    stops, goes_on = ("reference", "candidate") if runs_on else ("candidate", "reference")
    return (
        f"The {stops} stops at {piece(stop)} (id {stop}), and the {goes_on} runs on. The stop ids are "
        f"{list(candidate.stop_ids)} in the candidate, and {list(reference.stop_ids)} in the reference."
    )
