"""A dataset: the distinct samples of a file or a folder as probes, with the user's own answers."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from enabler_utils.core.progress import track
from enabler_utils.core.storage import digest
from enabler_utils.core.words import counted
from enabler_utils.errors import BadInput
from enabler_utils.probes.containers import entries_of
from enabler_utils.probes.conversation import Reader
from enabler_utils.probes.forms import asks_something
from enabler_utils.probes.probe import Probe
from enabler_utils.probes.request_fields import changing, notes_on
from enabler_utils.verdict.audit.findings import some

_MOST_NOTES = 10


@dataclass(frozen=True)
class Dataset:
    name: str
    probes: tuple[Probe, ...]  # each is named after its place in the file
    notes: tuple[str, ...] = ()
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the user's own answers, by probe name
    order: tuple[str, ...] = ()  # the name of each sample's probe, repeats too. Empty if that is `probes`

    @property
    def _names(self) -> tuple[str, ...]:
        return self.order or tuple(probe.name for probe in self.probes)

    @property
    def numbers(self) -> Mapping[str, int]:
        """Each probe's first place among the samples, from 1."""
        return {name: number for number, name in reversed(list(enumerate(self._names, 1)))}

    def sample(self, number: int) -> Probe:
        names = self._names
        if not 1 <= number <= len(names):
            raise BadInput(f"There is no sample {number} in {self.name}. Give a number from 1 to {len(names)}.")
        return next(probe for probe in self.probes if probe.name == names[number - 1])

    @property
    def warnings(self) -> list[str]:
        """What was assumed or is not applied. A note that many samples share stands once."""
        places = defaultdict(list)
        for probe in self.probes:
            for note in dict.fromkeys(note for one in (probe, *probe.media) for note in one.notes):
                places[note.replace(f"{self.name}, {probe.name}", "a sample")].append(probe.name)
        notes = [f"{note[0].upper()}{note[1:]} ({some(names)})" for note, names in places.items()]
        more = [f"{len(notes) - _MOST_NOTES} more notes on the samples are not shown."] * (len(notes) > _MOST_NOTES)
        return [*self.notes, *notes[:_MOST_NOTES], *more]


def load_dataset(path: Path, max_new_tokens: int, is_fixed: bool = False, prompt: str | None = None) -> Dataset:
    """A sample's own `max_tokens` holds, unless the length `is_fixed`. `prompt` is for samples that ask nothing.

    Repeats count once, with the labels of all. Raises `BadInput` for the first bad sample.
    """
    path = path.absolute()
    reader = Reader(path if path.is_dir() else path.parent)
    names: dict[str, str] = {}  # by content
    probes: dict[str, Probe] = {}
    labels, unapplied, order = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set), list[str]()
    for place, sample in track(entries := entries_of(path, reader.spool), f"Reading {path.name}"):
        place = f"{place}, sample {len(order) + 1}" if place in probes else place  # one line may hold several
        read = reader.conversation(sample, f"{path.name}, {place}", prompt)
        probe = read.as_probe(place, max_new_tokens if is_fixed else read.max_new_tokens or max_new_tokens)
        beams = {"num_beams": probe.num_beams} if probe.has_beams else {}
        probe = replace(probe, num_beams=1, decoding={**probe.decoding, **beams})
        order.append(name := names.setdefault(digest(probe.content()), place))
        labels[name].update(read.labels)
        unapplied[name].update(read.unapplied)
        notes = notes_on(sorted(unapplied[name]), f"{path.name}, {name}")
        probes[name] = replace(probes.get(name, probe), notes=tuple(notes), unapplied=changing(sorted(unapplied[name])))
    repeats = len(order) - len(probes)
    notes = [f"Left out as repeats of earlier ones: {counted(repeats, 'sample')}."] * bool(repeats)
    if prompt is not None and all(asks_something(sample) for _, sample in entries):
        notes.append(f"The prompt did not run, since each sample of {path.name} has a question of its own.")
    answers = {name: tuple(sorted(found)) for name, found in labels.items() if found}
    return Dataset(path.name, tuple(probes.values()), tuple(notes), answers, tuple(order))
