"""Lifted functions must stay within what the port can translate."""

import ast
import runpy

from enabler_utils.families.lifting.expressions import names_in, variable
from enabler_utils.families.lifting.tidy import add_tidied
from enabler_utils.port.translate.text import identifier

PIXTRAL = '''
def lifted(rows: int, columns: int) -> tuple[str,]:
    """As Pixtral's prompt is built."""
    tokens = [["a"] * columns + ["|"]] * rows
    tokens = [item for row in tokens for item in row]
    tokens[-1] = "."
    return ("".join(tokens),)
'''


def test_no_two_variables_share_a_name_in_the_port(tmp_path):
    add_tidied(known := {}, [PIXTRAL], "lifted", "text")
    (file := tmp_path / "family.py").write_text(known["text"])
    text = runpy.run_path(file)["text"]
    assert text(2, 3) == "aaa|aaa."
    assert {"tokens", "flat_tokens"} <= names_in(ast.parse(known["text"]), ast.Store)


def test_names_that_differ_in_a_leading_underscore_stay_apart_in_the_port():
    names = ("i", "_i", "item", "_item", "_")
    assert len({identifier(variable(name)) for name in names}) == len(names)
