"""Mends of the converted tokenizer."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from enabler_utils.core.jobs.preloads import WITH_TRANSFORMERS
from enabler_utils.core.jobs.protocol import Request
from enabler_utils.diagnosis.case import Case
from enabler_utils.diagnosis.mend import Files, Mend
from enabler_utils.diagnosis.mend.settings import as_the_reference_would
from enabler_utils.diagnosis.settings import AsGenAIReads

_SOURCES = ("*token*.json", "tokenizer.model", "vocab.json", "merges.txt")


@dataclass(frozen=True)
class _Convert(Request[dict[str, bytes]]):
    preloads = WITH_TRANSFORMERS

    folder: Path
    trust_remote_code: bool
    template: str | None
    adds_tokens: bool = True  # such as a BOS
    cleans_spaces: bool | None = None  # None leaves it to the tokenizer's files

    def perform(self) -> dict[str, bytes]:
        from openvino import save_model
        from openvino_tokenizers import convert_tokenizer
        from tokenizers.processors import ByteLevel
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self.folder, trust_remote_code=self.trust_remote_code)
        tokenizer.padding_side = tokenizer.truncation_side = "left"
        tokenizer.chat_template = self.template
        if not self.adds_tokens:  # the converter's own switch is one that GenAI turns back on
            tokenizer.backend_tokenizer.post_processor = ByteLevel()
        models = convert_tokenizer(tokenizer, with_detokenizer=True, clean_up_tokenization_spaces=self.cleans_spaces)
        with tempfile.TemporaryDirectory() as folder:
            for name, model in zip(("tokenizer", "detokenizer"), models, strict=True):
                save_model(model, Path(folder, f"openvino_{name}.xml"))
            return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def converted(case: Case, stem: str = "", **options: bool) -> Files:
    """The reference's tokenizer, converted now, with the candidate's template. Only files whose names hold `stem`."""
    source, template = case.reference, AsGenAIReads(case.candidate.folder).chat_template
    request = _Convert(source.folder.absolute(), source.trust_remote_code, template, **options)
    made = as_the_reference_would(case, request, "Converting the tokenizer")
    return {name: content for name, content in made.items() if stem in name}


def convert_tokenizer_again(case: Case) -> Iterator[Mend]:
    sources = {path.name: path.read_bytes() for pattern in _SOURCES for path in case.reference.folder.glob(pattern)}
    yield Mend("Converted the reference's tokenizer again", {**sources, **converted(case)})
