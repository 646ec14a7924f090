"""Fits the blocks of the prompt to the texts and ids that the reference's processor gives."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from enabler_utils.blocks import Expansion, PromptBlocks
from enabler_utils.blocks.composition import SpecialTokens
from enabler_utils.blocks.settings import Size
from enabler_utils.errors import BadInput
from enabler_utils.families.fitting.expansions import Example, guesses, reproduces
from enabler_utils.families.fitting.observer import QUESTION, Observer, Seen
from enabler_utils.families.fitting.request import Findings
from enabler_utils.families.fitting.templates import learn_template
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


class PromptFit:
    """`picture` is one that the processor takes, and `grid` is ours for it."""

    def __init__(self, observer: Observer, picture: np.ndarray, grid: Size) -> None:
        self._observer, self._files, self._picture, self._grid = observer, observer.files, Picture.of(picture), grid
        self._placeholder = self._files.image_token or ""
        # None where the model's own is the one that the processor uses.
        self.template = None if observer.has_template else learn_template(observer, self._picture, self._placeholder)

    def _rendered(self, messages: list[Message]) -> str:
        def described(part: Any) -> dict[str, str]:
            return {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"}

        chat = [
            {"role": role, "content": list(map(described, parts))}
            for role, parts in ((message.role, message.parts) for message in messages)
        ]
        return render(self.template or self._files.chat_template or "", chat, special_tokens(self._files))

    def best(self, texts: Mapping[Size, tuple[Size, str]], findings: Findings) -> PromptBlocks:
        """`texts` has our grid and the processor's prompt for each size of the sweep."""
        expansion = self._expansion(texts, findings)
        seen: dict[str, Seen] = {}
        for name, messages in (chats := _chats(self._picture)).items():
            with suppress(Exception):  # not every processor takes every chat
                seen[name] = self._observer.ask(*messages)
        single = self._observer.ask(Message("user", [self._picture, QUESTION])).text.count(self._placeholder)
        written = expansion.write(self._placeholder, self._grid, single)
        tag = expansion.tag or self._placeholder
        if wrong := [name for name in seen if self._rendered(chats[name]).replace(tag, written) != seen[name].text]:
            findings.unexplained.append(
                f"The prompt for {wrong[0]}, which the processor writes as {self._shortened(seen[wrong[0]].text)!r}. "
                "Write `apply_chat_template` or `normalize_prompt`."
            )
        else:
            findings.confirmed.append(f"The prompt for {', '.join(seen)}.")
        rules = get_args(SpecialTokens)
        rule = next((rule for rule in rules if all(self._encodes(rule, one) for one in seen.values())), None)
        if rule is None:
            findings.unexplained.append("The processor's ids are not those of its own prompt. Write `tokenize`.")
        return PromptBlocks(expansion=self._with_names(expansion), special_tokens=rule or "unless_written")

    def _encodes(self, rule: SpecialTokens, seen: Seen) -> bool:
        bos = special_tokens(self._files).get("bos_token")
        adds = PromptBlocks(special_tokens=rule).adds_special_tokens(seen.text, bos)
        return self._observer.tokenizer.encode(seen.text, add_special_tokens=adds) == seen.ids

    def _expansion(self, texts: Mapping[Size, tuple[Size, str]], findings: Findings) -> Expansion:
        distinct = dict.fromkeys(texts.values())
        best, missed = Expansion(), list(distinct)
        for tag, before, after in self._tags():
            examples = {
                (grid, text): Example(grid, text[len(before) : len(text) - len(after)])
                for grid, text in distinct
                if text.startswith(before) and text.endswith(after) and self._placeholder in text
            }
            listed = list(examples.values())
            used = [token for token in self._files.added_tokens if any(token in one.text for one in listed[-8:])]
            for guess in guesses(listed, self._placeholder, used) if listed else ():
                left = [
                    key
                    for key in distinct
                    if key not in examples or not reproduces(guess, self._placeholder, examples[key])
                ]
                if len(left) < len(missed):
                    best, missed = replace(guess, tag=None if tag == self._placeholder else tag), left
        if sizes := [size for size, key in texts.items() if key in missed]:
            findings.unexplained.append(
                f"The expansion of a picture on {len(sizes)} of {len(texts)} sizes. For {sizes[0][1]}x{sizes[0][0]} "
                f"the prompt is {self._shortened(texts[sizes[0]][1])!r}. Write `expand_image`."
            )
        else:
            findings.confirmed.append(f"The markers around the placeholders, on all {len(texts)} sizes that it takes.")
        return best

    def _tags(self) -> Iterator[tuple[str, str, str]]:
        """Each token that the template may write for a picture, with the texts before and after it."""
        with suppress(BadInput):
            rendered = self._rendered([Message("user", [self._picture, QUESTION])])
            for token in dict.fromkeys((self._placeholder, *self._files.added_tokens)):
                if rendered.count(token) == 1:
                    before, after = rendered.split(token)
                    yield token, before, after

    def _with_names(self, expansion: Expansion) -> Expansion:
        """A marker that the processor's file names is read from there."""
        named = {
            marker: name
            for name, marker in self._files.processor_config.items()
            if name.endswith("_token")
            and isinstance(marker, str)
            and marker != expansion.tag
            and expansion.renamed({marker: ""}) != expansion
        }
        return replace(expansion, named=named)

    def _shortened(self, text: str) -> str:
        while self._placeholder * 3 in text:
            text = text.replace(self._placeholder * 3, self._placeholder * 2)
        return text.replace(self._placeholder * 2, f"{self._placeholder}...")[:300]
