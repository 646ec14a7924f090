"""A small byte-level vocabulary: any text can be encoded, and common words are single tokens."""

import tokenizers

_WORDS = """
the and of to in is it that this with for on are was as at by be from or an what which where how many there image
picture photo describe answer question show see look left right top bottom corner line shape circle square colour red
green blue yellow black white grey light dark small large big first second last one two three four five water sky tree
house road city river mountain cat dog bird person people hand face table book word number name short long write tell
about between above below near over under same other more most very each both all some not can will would should you
we they have has make give find count read day night sun moon star field stone glass paper window door garden bridge
"""


def _byte_symbols() -> list[str]:
    """The printable character that byte-level tokenizers use for each byte."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = iter(range(256, 512))
    return [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)]


_SYMBOLS = _byte_symbols()
_SPACE, _NEWLINE = _SYMBOLS[ord(" ")], _SYMBOLS[ord("\n")]
# Each word is merged from left to right, so decoding and encoding again gives the same ids.
_WORD_MERGES = [(_SPACE + word[:end], word[end]) for word in _WORDS.split() for end in range(len(word))]
MERGES = list(dict.fromkeys([(_NEWLINE, _NEWLINE), *_WORD_MERGES]))
VOCABULARY = {token: index for index, token in enumerate([*_SYMBOLS, *map("".join, MERGES)])}


def byte_level_tokenizer(special_tokens: list[str], bos: str | None = None) -> tokenizers.Tokenizer:
    """It begins each text with `bos`, if that is given."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(VOCABULARY, MERGES))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(special_tokens)
    if bos:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"{bos} $A", pair=f"{bos} $A {bos} $B", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    else:
        tokenizer.post_processor = tokenizers.processors.ByteLevel(trim_offsets=False)
    return tokenizer
