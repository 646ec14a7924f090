"""A dataset: one conversation on each line of a file."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from enabler_utils.core.progress import track
from enabler_utils.core.storage import digest
from enabler_utils.errors import BadInput
from enabler_utils.probes.conversation import MAX_FILE_BYTES, parse_conversation
from enabler_utils.probes.probe import Probe
from enabler_utils.verdict.audit.findings import counted, some

MAX_SAMPLES = 100_000
_MOST_NOTES = 10
_FORM = 'Each line must be one JSON object, such as {"messages": [{"role": "user", "content": "Hello"}]}.'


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
        if not 1 <= number <= len(names := self._names):
            raise BadInput(f"There is no sample {number} in {self.name}. Give a number from 1 to {len(names)}.")
        return next(probe for probe in self.probes if probe.name == names[number - 1])

    @property
    def warnings(self) -> list[str]:
        """What was assumed or is not applied. A note that many samples share stands once."""
        places = defaultdict(list)
        for probe in self.probes:
            for note in dict.fromkeys(note for one in (probe, *probe.media) for note in one.notes):
                shared = note.replace(f"{self.name}, {probe.name}", probe.name).replace(probe.name, "a sample")
                places[shared].append(probe.name)
        notes = [f"{note[0].upper()}{note[1:]} ({some(names)})" for note, names in places.items()]
        more = [f"{len(notes) - _MOST_NOTES} more notes on the samples are not shown."] * (len(notes) > _MOST_NOTES)
        return [*self.notes, *notes[:_MOST_NOTES], *more]


def load_dataset(path: Path, max_new_tokens: int, is_fixed: bool = False, prompt: str | None = None) -> Dataset:
    """A sample's own `max_tokens` holds, unless the length `is_fixed`. Raises `BadInput` for the first bad sample."""
    entries = list(_entries(_text(path)))
    if not 0 < len(entries) <= MAX_SAMPLES:
        problem = f"is over the limit of {MAX_SAMPLES:,} samples. Give fewer." if entries else f"is empty. {_FORM}"
        raise BadInput(f"The dataset {path} {problem}")
    probes: dict[str, Probe] = {}
    labels, order = defaultdict[str, set[str]](set), []
    for place, entry in track(entries, f"Reading {path.name}"):
        try:
            read = parse_conversation(entry, path.absolute().parent, f"{path.name}, {place}")
        except BadInput as error:
            raise BadInput(
                f"{error} {_FORM}" if "JSON" in str(error) or "`messages`" in str(error) else str(error)
            ) from None
        probe = read.as_probe(place, max_new_tokens if is_fixed else read.max_new_tokens or max_new_tokens)
        if probe.num_beams > 1:
            probe = replace(probe, num_beams=1, notes=(*probe.notes, f"{place} asks for beams, and runs greedily."))
        order.append(probes.setdefault(digest(probe.content()), probe).name)
        labels[order[-1]].update(read.labels)
    repeats = len(entries) - len(probes)
    notes = [f"Left out as repeats of earlier ones: {counted(repeats, 'sample')}."] * bool(repeats)
    answers = {name: tuple(sorted(found)) for name, found in labels.items() if found}
    return Dataset(path.name, tuple(probes.values()), tuple(notes), answers, tuple(order))


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise BadInput(
                f"The dataset {path} is over the limit of {MAX_FILE_BYTES >> 20} MB. Give its media as files."
            )
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise BadInput(f"The dataset {path} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise BadInput(f"The dataset {path} is no text in UTF-8 ({error}). Save it as UTF-8. {_FORM}") from None


def _entries(text: str) -> Iterator[tuple[str, str]]:
    """Lines, objects that are laid out over several lines, or the items of one JSON list."""
    text, decoder = text.replace("\r\n", "\n").replace("\r", "\n"), json.JSONDecoder()
    start, line = 0, 1
    while start < len(text):
        if text[start].isspace() or text[start] == "\ufeff":  # files that were joined keep their byte order marks
            start, line = start + 1, line + (text[start] == "\n")
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            yield f"line {line}", text[start:].partition("\n")[0]  # whose reader says what is wrong with it
            return
        if isinstance(value, list) and not any(isinstance(item, dict) and "role" in item for item in value):
            yield from ((f"item {number}", json.dumps(item)) for number, item in enumerate(value, 1))
        else:
            yield f"line {line}", text[start:end]
        start, line = end, line + text.count("\n", start, end)
