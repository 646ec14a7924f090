"""OpenVINO's tokenizer, with exact ids for the added tokens that its conversion dropped or split."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import openvino_genai

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles


class Tokenizer:
    def __init__(self, files: ModelFiles) -> None:
        for name in ("openvino_tokenizer.xml", "openvino_detokenizer.xml"):
            if not (files.folder / name).is_file():
                raise BadInput(f"{files.folder} has no {name}. Export the model with openvino-tokenizers installed.")
        self.converted = openvino_genai.Tokenizer(files.folder)
        self._added = files.added_tokens
        declared = files.tokenizer_config.get("added_tokens_decoder", {}).values()  # not from transformers 5 on
        self._flags = {
            one["content"]: one for one in (*declared, *files.json("tokenizer.json").get("added_tokens", []))
        }
        longest_first = sorted(self._added, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if broken := re.search(r"[\ud800-\udfff]", text):
            raise BadInput(f"The prompt holds {broken.group()!a}, which is no character. Check the text's encoding.")
        ids = self._encode(text, add_special_tokens)
        found = Counter(ids)
        written = Counter(self._pattern.findall(text))
        lost = {token for token, count in written.items() if found[self._added[token]] < count}
        if not lost:
            return ids
        before, after = self._special_ids if add_special_tokens else ([], [])
        return before + self._splice(text, lost) + after

    def decode(self, ids: Sequence[int]) -> str:
        return self.converted.decode(list(ids), skip_special_tokens=True)

    def _encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return self.converted.encode(text, add_special_tokens=add_special_tokens).input_ids.data[0].tolist()

    def _splice(self, text: str, lost: set[str]) -> list[int]:
        ids: list[int] = []
        start, previous = 0, None
        for match in self._pattern.finditer(text):
            if (token := match.group()) in lost:
                ids += [*self._encode_between(previous, text[start : match.start()], token), self._added[token]]
                start, previous = match.end(), token
        return ids + self._encode_between(previous, text[start:], None)

    def _encode_between(self, left: str | None, text: str, right: str | None) -> list[int]:
        if self._flags.get(left, {}).get("rstrip"):
            text = text.lstrip()
        if self._flags.get(right, {}).get("lstrip"):
            text = text.rstrip()
        if not text:
            return []
        # Some tokenizers put a space before the very first word. Behind a sound token, this text is not first.
        return self._encode(self._sound_token + text)[1:] if left and self._sound_token else self._encode(text)

    @cached_property
    def _sound_token(self) -> str | None:
        plain = (token for token in self._added if not self._flags.get(token, {}).get("rstrip"))
        return next((token for token in plain if self._encode(token) == [self._added[token]]), None)

    @cached_property
    def _special_ids(self) -> tuple[list[int], list[int]]:
        """What the tokenizer puts before and after any text."""
        bare, full = self._encode("a"), self._encode("a", add_special_tokens=True)
        start = full.index(bare[0])
        return full[:start], full[start + len(bare) :]
