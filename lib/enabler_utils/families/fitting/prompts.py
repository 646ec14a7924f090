"""Writes what stands for a picture in the prompt, and finds the template and the special tokens."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any, cast, get_args

from enabler_utils.blocks import Shown
from enabler_utils.blocks.description import SpecialTokens, adds_special_tokens
from enabler_utils.errors import BadInput, Blocked
from enabler_utils.families.fitting.observer import QUESTION, Seen
from enabler_utils.families.fitting.recording import Recording, Run, black
from enabler_utils.families.fitting.templates import framed_template, learn_template
from enabler_utils.families.lifting.tape import Calls
from enabler_utils.probes.probe import Message, Picture
from enabler_utils.prototype.chat_template import render, special_tokens


def _chats(picture: Picture) -> dict[str, list[Message]]:
    asked = Message("user", [picture, QUESTION])
    return {
        "text alone": [Message("user", [f" {QUESTION} \n"])],
        "a picture between texts": [Message("user", ["Look.", picture, QUESTION])],
        "two pictures": [Message("user", [picture, picture, QUESTION])],
        "a system prompt": [Message("system", ["Be brief."]), asked],
        "a second turn": [asked, Message("assistant", ["Bravo"]), asked],
    }


def _between(start: str, source: str, end: str) -> str:
    """The statement that returns what the source gives, between two texts."""
    return "return " + " + ".join(filter(None, (start and repr(start), source, end and repr(end))))


class PromptFit:
    def __init__(self, recording: Recording, placeholder: str, first: Shown) -> None:
        """Made before the recording, so that it watches the function that writes the text. `first` is taken."""
        self._recording, self._draft, self._observer = recording, recording.draft, recording.observer
        self._files, self._placeholder, self._first = recording.draft.files, placeholder, first
        self._picture = Picture.of(black(first)[0])
        self._writer = recording.writer_of(first, placeholder)
        self.name, self.tag = recording.name("prompt"), placeholder
        self.template: str | None = None  # where the processor's prompts are not those of the model's own

    def _rendered(self, *messages: Message) -> str:
        medium = {"type": self._recording.prefix or "image"}

        def content(message: Message) -> list[dict[str, str]]:
            return [{"type": "text", "text": part} if isinstance(part, str) else medium for part in message.parts]

        chat = [{"role": message.role, "content": content(message)} for message in messages]
        return render(self.template or self._files.chat_template or "", chat, special_tokens(self._files))

    def _surroundings(self, runs: list[Run]) -> tuple[str, str] | None:
        """The texts before and after the template's tag, if the processor keeps them."""
        with suppress(BadInput):
            rendered = self._rendered(Message("user", [self._picture, QUESTION]))
            own = (getattr(self._observer.processor, f"{self._recording.prefix or 'image'}_token", None),)
            tokens = [str(token) for token in (*own, self._placeholder, *self._files.added_tokens) if token]
            singles = [token for token in dict.fromkeys(tokens) if rendered.count(token) == 1]
            framed = (re.search(rf"<[^<>]+>{re.escape(token)}<[^<>]+>", rendered) for token in singles[:1])
            expanded = re.findall(f"(?:{re.escape(self._placeholder)}){{2,}}", rendered)  # by the template itself
            whole = expanded if len(expanded) == 1 else []
            for tag in (*whole, *singles[:1], *(found[0] for found in framed if found), *singles[1:]):
                before, after = rendered.split(tag)
                if all(str(run.text).startswith(before) and str(run.text).endswith(after) for run in runs):
                    self.tag = tag
                    return before, after
        return None

    def _with_any_template(self, runs: list[Run]) -> tuple[str, str] | None:
        """The surroundings under the model's own template, under that with a start, or under a learned one."""
        around = self._surroundings(runs) if self._observer.has_template else None
        if around or self._recording.prefix:  # a video takes the template of pictures
            return around
        if self._observer.has_template:
            with suppress(BadInput):
                rendered = self._rendered(Message("user", [self._picture, QUESTION]))
                self.template = framed_template(self._files.chat_template or "", rendered, str(runs[0].text), self.tag)
                if around := self._surroundings(runs):
                    return around
        self.template = learn_template(self._observer, self._picture, self._placeholder)
        return self._surroundings(runs)

    def expansion(self, placeholder_ids: list[int]) -> None:
        wrong = runs = self._recording.taken
        before, after = (around := self._with_any_template(runs)) or ("", "")
        for run in runs:
            run.shown = replace(run.shown, tokens=sum(map(run.ids.count, placeholder_ids)))
            run.facts |= {"shown.tokens": run.shown.tokens}
            run.expansion = str(run.text).removeprefix(before).removesuffix(after)
        for _ in self._attempts(runs) if around else ():
            function = self._draft.function(self.name)
            if not (wrong := [run for run in runs if function(run.shown) != run.expansion]):
                what = self._recording.prefix or "picture"
                self._draft.findings.confirmed.append(f"The text for a {what}, on {len(runs)} sizes.")
                return
        run = min(wrong, key=lambda run: len(run.expansion))
        example = f"For {run.size} it is {self._shortened(run.expansion)!r}."
        self._draft.leave(self.name, "str", f"The text on {len(wrong)} of {len(runs)} sizes. {example}")

    def _attempts(self, runs: list[Run]) -> Iterator[None]:
        """Defines the function anew before each yield: as one run, as the processor does, by views, and by lines."""
        pieces = [run.expansion.split(self._placeholder) for run in runs]
        start, end = pieces[0][0], pieces[0][-1]
        counts = self._recording.guesser(runs).guess([len(one) - 1 for one in pieces])
        total = "shown.tokens" if len(pieces[0]) - 1 == runs[0].shown.tokens else self._draft.catalogue.text(counts)
        self._draft.define(self.name, "str", _between(start, f"{self._placeholder!r} * {total}", end))
        yield
        if self._writer:
            yield from self._lifted(self._writer, runs[0])
        yield from self._by_views(runs)
        gaps = [list(filter(None, one[1:-1])) for one in pieces]
        lines = self._draft.catalogue.text(self._recording.guesser(runs).guess([len(one) + 1 for one in gaps]))
        if lines and any(gaps):
            joined = f"{next(filter(None, gaps))[0]!r}.join([{self._placeholder!r} * (shown.tokens // lines)] * lines)"
            self._draft.define(self.name, "str", f"lines = {lines}", _between(start, joined, end))
            yield

    def _by_views(self, runs: list[Run]) -> Iterator[None]:
        """One run of placeholders for each view. The text before it depends on which of the two views are tiles."""
        lists = [text for text in runs[0].facts if text.endswith("views(shown, settings)")]
        for order in permutations(lists):
            gaps, counts = dict[tuple[Any, ...], str](), dict[bool, int]()
            for run in runs:
                views = [view for text in order for view in run.facts[text].views]
                pieces = re.split(f"((?:{re.escape(self._placeholder)})+)", run.expansion)
                roles, tiles = [None, *(view.rows > 0 for view in views), None], 0
                for at, view in enumerate([*views, None] if len(pieces) == 2 * len(views) + 1 else ()):
                    starts_row = bool(roles[at] and view and view.rows and tiles % view.columns == 0)
                    gaps[roles[at], roles[at + 1], starts_row], tiles = pieces[2 * at], tiles + bool(roles[at + 1])
                    counts |= {view.rows > 0: pieces[2 * at + 1].count(self._placeholder)} if view else {}
            if len(counts) == 2:
                self._define_by_views(" + ".join(order), gaps, counts)
                yield

    def _define_by_views(self, views: str, gaps: dict[tuple[Any, ...], str], counts: dict[bool, int]) -> None:
        def gap(before: bool | None, after: bool | None, starts_row: bool = False) -> str:
            return repr(gaps.get((before, after, starts_row), ""))

        self._draft.define(
            self.name,
            "str",
            f"listed, text, tiles = {views}, '', 0",
            "for at, view in enumerate(listed):",
            "    if at == 0:",
            f"        text += {gap(None, True)} if view.rows > 0 else {gap(None, False)}",
            "    elif listed[at - 1].rows == 0:",
            f"        text += {gap(False, True)} if view.rows > 0 else {gap(False, False)}",
            "    elif view.rows == 0:",
            f"        text += {gap(True, False)}",
            "    else:",
            f"        text += {gap(True, True, True)} if tiles % view.columns == 0 else {gap(True, True)}",
            f"    text += {self._placeholder!r} * ({counts[True]} if view.rows > 0 else {counts[False]})",
            "    tiles += 1 if view.rows > 0 else 0",
            f"return text + ({gap(True, None)} if listed[-1].rows > 0 else {gap(False, None)})",
        )

    def _lifted(self, writer: Calls, first: Run) -> Iterator[None]:
        if not isinstance(written := writer.result_on(first.facts), str) or written not in first.expansion:
            return
        start, _, end = first.expansion.partition(written)
        name = self._recording.name("placeholders") if start or end else self.name
        if self._recording.lift_whole(name, writer):
            if start or end:
                self._draft.define(self.name, "str", _between(start, f"{name}(shown, settings)", end))
            yield

    def chats(self, placeholder_ids: list[int]) -> SpecialTokens:
        """Holds the whole prompt to the processor's, and gives the rule for the tokenizer's special tokens."""
        seen, findings = dict[str, Seen](), self._draft.findings
        single = self._observer.ask(Message("user", [self._picture, QUESTION]))
        shown = replace(self._first, tokens=sum(map(single.ids.count, placeholder_ids)))
        for name, messages in (chats := _chats(self._picture)).items():
            with suppress(Exception):  # not every processor takes every chat
                seen[name] = self._observer.ask(*messages)
        if not isinstance(self._draft.function(self.name)(shown), Blocked):
            two = seen.get("two pictures")
            if two and sum(map(two.ids.count, placeholder_ids)) != 2 * shown.tokens:
                self._refuse_several()
                seen = {name: one for name, one in seen.items() if name not in ("two pictures", "a second turn")}
            elif two:
                self._number(self._written(chats["two pictures"], shown), two.text)
            if wrong := [name for name in seen if self._written(chats[name], shown) != seen[name].text]:
                findings.unexplained.append(
                    f"The prompt for {wrong[0]}, which the processor writes as "
                    f"{self._shortened(seen[wrong[0]].text)!r}. Write `apply_chat_template` or `normalize_prompt`."
                )
            elif seen:
                findings.confirmed.append(f"The prompt for {', '.join(seen)}.")
        for rule in get_args(SpecialTokens):
            if all(self._encodes(rule, one) for one in (single, *seen.values())):
                return cast(SpecialTokens, rule)
        findings.unexplained.append("The processor's ids are not those of its own prompt. Write `tokenize`.")
        return "unless_written"

    def _refuse_several(self) -> None:
        task = "Several pictures in one prompt, which get other views there than each does alone."
        lines = self._draft.sources[self.name].splitlines(keepends=True)
        refusal = f"    if shown.number > 0:\n        {self._draft.unwritten('encode', task)}\n"
        lines.insert(1 + lines[1].lstrip().startswith('"""'), refusal)
        self._draft.sources[self.name] = "".join(lines)

    def _written(self, messages: list[Message], shown: Shown) -> str:
        function = self._draft.function(self.name)
        with suppress(BadInput):
            first, *rest = self._rendered(*messages).split(self.tag)
            return first + "".join(f"{function(replace(shown, number=at))}{text}" for at, text in enumerate(rest))
        return ""

    def _number(self, ours: str, theirs: str) -> None:
        """Where a second picture differs from the first in a digit, that is its number."""
        at = next((at for at, (one, other) in enumerate(zip(ours, theirs, strict=False)) if one != other), 0)
        sources = self._draft.sources
        if ours[at + 1 :] != theirs[at + 1 :] or ours[at : at + 1] + theirs[at : at + 1] not in ("01", "12"):
            return
        tree, number = ast.parse(sources[self.name]), "shown.number" + " + 1" * (ours[at] == "1")
        for node in ast.walk(tree):
            text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
            for cut in (found.start() for found in re.finditer(ours[at], text)):
                if ours[at - cut :].startswith(text):
                    new = f"({text[:cut]!r} + str({number}) + {text[cut + 1 :]!r})"
                    sources[self.name] = sources[self.name].replace(repr(text), new)

    def _encodes(self, rule: SpecialTokens, seen: Seen) -> bool:
        bos = special_tokens(self._files).get("bos_token")
        adds = adds_special_tokens(rule, seen.text, bos)
        return bool(self._observer.tokenizer.encode(seen.text, add_special_tokens=adds) == seen.ids)

    def _shortened(self, text: str) -> str:
        runs = f"(?:{re.escape(self._placeholder)}){{2,}}"
        return re.sub(runs, lambda found: f"{self._placeholder}*{len(found[0]) // len(self._placeholder)}", text)[:300]
