"""A small byte-level vocabulary: any text can be encoded, and common words are single tokens."""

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


def special_ids(*tokens: str) -> dict[str, int]:
    """Ids for a family's special tokens, which follow the ordinary ones."""
    return {token: index for index, token in enumerate(tokens, len(VOCABULARY))}
