"""Lifted functions must stay within what the port can translate."""

import ast
import runpy

from enabler_utils.families.lifting.expressions import names_in
from enabler_utils.families.lifting.tidy import add_tidied

PIXTRAL = '''
def lifted(rows: int, columns: int) -> tuple[str,]:
    """As Pixtral's prompt is built."""
    tokens = [["a"] * columns + ["|"]] * rows
    tokens = [item for row in tokens for item in row]
    tokens[-1] = "."
    tokens[0] = "".join([str(i) for i in range(1)] + [str(_i) for _i in range(1, 2)])
    return ("".join(tokens),)
'''


def test_no_two_variables_share_a_name_in_the_port(tmp_path):
    add_tidied(known := {}, [PIXTRAL], "lifted", "text")
    (file := tmp_path / "family.py").write_text(known["text"])
    text = runpy.run_path(file)["text"]
    assert text(2, 3) == "01aa|aaa."
    assert {"tokens", "flat_tokens", "i", "i_"} <= names_in(ast.parse(known["text"]), ast.Store)
