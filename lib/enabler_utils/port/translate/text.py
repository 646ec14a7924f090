"""Text from models and users as C++ names, literals and comments, in which it cannot become code."""

import re

_RESERVED = frozenset(
    re.findall(
        r"\w+",
        "alignas alignof and_eq asm auto bitand bitor bool case catch char compl concept const consteval constexpr "
        "constinit decltype default delete do double enum explicit export extern false float friend goto inline int "
        "int64_t long mutable namespace new noexcept not_eq nullptr operator or_eq private protected public register "
        "requires short signed size_t sizeof static struct switch template this throw true typedef typeid typename "
        "union unsigned using virtual void volatile xor xor_eq std python "
        "EOF ERROR IN INFINITY NAN NULL OUT errno far linux major minor near small stderr stdin stdout unix",  # macros
    )
)


def identifier(text: str) -> str:
    """Final underscores stay, since they tell variables apart."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    name = "_".join(words) + text[len(text.rstrip("_")) :] if words else "unused"
    return f"{name}_" if name in _RESERVED else name if name[0].isalpha() else f"value_{name}"


def cpp_string(text: str) -> str:
    """A C++ literal of printable ASCII on one line. It cannot end a comment or form a trigraph either."""
    named = {'"': '\\"', "\\": "\\\\", "\n": "\\n"}
    content = text.encode("utf-8", "replace").decode("latin-1")
    escaped = re.sub(r'["\\]|[^ -~]|\?(?=\?)|\*(?=/)', lambda c: named.get(c[0]) or f"\\{ord(c[0]):03o}", content)
    return f'"{escaped}"'


def cpp_comment(text: str) -> str:
    """Printable ASCII that stays on its line: a final backslash, or its trigraph, would join the next one."""
    printable = "".join(char if " " <= char <= "~" else ascii(char)[1:-1] for char in text)
    return printable.rstrip() + ("." if printable.rstrip().endswith(("\\", "??/")) else "")
