"""Compares the tokenizer that transformers loads with the files that describe it. For the child process."""

from collections.abc import Iterator
from typing import Any

from enabler_utils.models.files import ModelFiles
from enabler_utils.probes.length import whole_text_tokenizer
from enabler_utils.verdict.audit.findings import Audit, Finding, some

_SAMPLES = ("Hello, World! It's 12345 km.", "two  spaces\n\tand a new line ", "Café ﬁn 你好 مرحبا 🙂")


def audit_tokenizer(files: ModelFiles, tokenizer: Any) -> Audit:
    return Audit((*_moved_tokens(files, tokenizer), *_other_pieces(files, tokenizer), *_outer_tokens(files, tokenizer)))


def _moved_tokens(files: ModelFiles, tokenizer: Any) -> Iterator[Finding]:
    declared = files.tokenizer_config.get("added_tokens_decoder", {})
    stated = {*files.added_tokens.items(), *((token["content"], int(number)) for number, token in declared.items())}
    loaded = tokenizer.get_vocab()
    if moved := sorted(
        f"{text} is {loaded.get(text)} and not {id_}" for text, id_ in stated if loaded.get(text) != id_
    ):
        yield Finding(
            "ignored_setting",
            f"The loaded tokenizer gives added tokens other ids than its files do: {some(moved)}. The model then reads "
            "other embeddings than it was trained with. Make tokenizer.json and tokenizer_config.json agree.",
        )


def _other_pieces(files: ModelFiles, tokenizer: Any) -> Iterator[Finding]:
    """A tokenizer class may rebuild the normaliser or the pre-tokenizer from its own defaults."""
    if (described := whole_text_tokenizer(files)) is None:
        return
    for text in _SAMPLES:
        wanted = described.encode(text, add_special_tokens=False).ids
        if (found := tokenizer.encode(text, add_special_tokens=False)) != wanted:
            # tokenizer_config.json has the last word on a space before the text.
            as_asked = files.tokenizer_config.get("add_prefix_space") is not None and (
                described.encode(f" {text}", add_special_tokens=False).ids == found
                or tokenizer.encode(f" {text}", add_special_tokens=False) == wanted
            )
            if as_asked:
                continue
            yield Finding(
                "ignored_setting",
                f"{type(tokenizer).__name__} does not follow tokenizer.json: it cuts {text!r} into "
                f"{tokenizer.convert_ids_to_tokens(found)[:8]}, and the file into "
                f"{[described.id_to_token(token) for token in wanted[:8]]}. Check tokenizer_class in "
                "tokenizer_config.json: PreTrainedTokenizerFast takes the file as it is.",
            )
            return


def _outer_tokens(files: ModelFiles, tokenizer: Any) -> Iterator[Finding]:
    ids = tokenizer.encode("a")
    for which, found in (("bos", ids[:1]), ("eos", ids[-1:])):
        key, token = f"add_{which}_token", getattr(tokenizer, f"{which}_token_id")
        if (
            (stated := files.tokenizer_config.get(key)) is not None
            and token is not None
            and stated != (found == [token])
        ):
            yield Finding(
                "ignored_setting",
                f"tokenizer_config.json sets {key} to {stated}, but {type(tokenizer).__name__} "
                f"{'does not add it' if stated else 'adds it'}: the post_processor of tokenizer.json decides.",
                blocks=False,
            )
