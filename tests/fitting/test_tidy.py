"""Lifted functions must stay within what the port can translate."""

import runpy

from enabler_utils.families.lifting.tidy import add_tidied

PIXTRAL = '''
def lifted(rows: int, columns: int) -> tuple[str,]:
    """As Pixtral's prompt is built."""
    tokens = [["a"] * columns + ["|"]] * rows
    tokens = [item for row in tokens for item in row]
    tokens[-1] = "."
    return ("".join(tokens),)
'''


def test_a_list_that_is_flattened_under_its_own_name_gets_another(tmp_path):
    add_tidied(known := {}, [PIXTRAL], "lifted", "text")
    (file := tmp_path / "family.py").write_text(known["text"])
    text = runpy.run_path(file)["text"]
    assert text(2, 3) == "aaa|aaa."
    assert {"tokens", "flat_tokens"} <= set(text.__code__.co_varnames)
