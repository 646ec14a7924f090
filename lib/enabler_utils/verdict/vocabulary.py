"""Token ids as people read them."""

import re
from collections.abc import Iterable

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.length import whole_text_tokenizer


class Vocabulary:
    """Without a tokenizer.json, ids are shown as numbers."""

    def __init__(self, files: ModelFiles) -> None:
        self._tokenizer = whole_text_tokenizer(files)

    def text(self, ids: Iterable[int]) -> str:
        """With special tokens."""
        ids = [int(token) for token in ids]
        if self._tokenizer is None or min(ids, default=0) < 0:
            return "".join(f"<{token}>" for token in ids)
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def piece(self, token: int) -> str:
        """One token with its whitespace made visible."""
        name = self._tokenizer.id_to_token(int(token)) if self._tokenizer and token >= 0 else None
        if name is None:
            return f"<{token}>"
        text = self.text([token])
        if name.startswith("▁") and not text.startswith(" "):  # SentencePiece drops it from a first token
            text = " " + text
        return name if "\ufffd" in text or not text else visible(text)

    def pieces(self, ids: Iterable[int]) -> str:
        return "[" + " ".join(self.piece(token) for token in ids) + "]"


def visible(text: str) -> str:
    marks = {" ": "·", "\n": "↵", "\t": "→"}
    return "".join(marks.get(char, char if char.isprintable() else ascii(char)[1:-1]) for char in text)


def legible(text: str) -> str:
    """Detokenizers differ in outer spaces, and in how many marks they put for a broken character."""
    return re.sub("\ufffd+", "\ufffd", text).strip()
