"""Writes a chat template for a processor that builds its prompt in code, from what it makes of a few chats."""

import json
import re
from contextlib import suppress

from enabler_utils.families.fitting.observer import Observer
from enabler_utils.probes.probe import Message, Picture

_WORDS = ("Alpha", "Bravo", "Charlie")


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _around(observer: Observer, *roles: str) -> list[str]:
    """The texts before, between and after the messages."""
    seen = observer.ask(*(Message(role, [word]) for role, word in zip(roles, _WORDS, strict=False)))
    pieces = re.split("|".join(_WORDS), seen.text)
    if len(pieces) != len(roles) + 1:
        raise ValueError("the prompt does not hold each message once")
    return pieces


def learn_template(observer: Observer, picture: Picture, placeholder: str) -> str:
    try:
        opening, closing = _around(observer, "user")
        before = {"user": opening}
        _, before["user assistant"], before["assistant user"], _ = _around(observer, "user", "assistant", "user")
    except Exception:  # a processor that takes no history, or no text alone, raises what it likes
        return _for_one_message(observer, picture, placeholder)
    with suppress(Exception):
        before["system"], before["system user"], _ = _around(observer, "system", "user")

    one, two = (
        observer.ask(Message("user", [*[picture] * count, _WORDS[0]])).text.removeprefix(opening).split(_WORDS[0])[0]
        for count in (1, 2)
    )
    image = "{{ " + _literal(placeholder) + " }}"
    if two != one * 2 and placeholder in one:  # adjacent pictures share their markers
        head, tail = one.split(placeholder)[0], one.split(placeholder)[-1]
        joint = two.split(placeholder)[one.count(placeholder)]
        image = (
            f"{{{{ {_literal(head)} if loop.first or loop.previtem.type != 'image' else {_literal(joint)} }}}}{image}"
            f"{{{{ {_literal(tail)} if loop.last or loop.nextitem.type != 'image' else '' }}}}"
        )
    return (
        f"{{% set before = {_literal(before)} %}}\n"
        "{% for message in messages %}\n"
        "{% set turn = message.role if loop.first else loop.previtem.role + ' ' + message.role %}\n"
        "{% if turn not in before %}{{ raise_exception('No prompt is known for the roles: ' + turn) }}{% endif %}\n"
        "{{ before[turn] }}{% for part in message.content %}\n"
        f"{{% if part.type != 'image' %}}{{{{ part.text }}}}{{% else %}}{image}{{% endif %}}\n"
        "{% endfor %}{% endfor %}\n"
        f"{{{{ {_literal(closing)} }}}}"
    )


def _for_one_message(observer: Observer, picture: Picture, placeholder: str) -> str:
    pictured, _, closing = observer.ask(Message("user", [picture, _WORDS[0]])).text.partition(_WORDS[0])
    opening, joint = pictured.split(placeholder)[0], pictured.split(placeholder)[-1]
    with suppress(Exception):  # markers that move with the picture are part of its own text
        between = observer.ask(Message("user", [_WORDS[1], picture, _WORDS[0]])).text
        before, moved, _ = re.split("|".join(_WORDS), between)
        if before + moved == pictured:
            opening, joint = before, joint if _only_after_the_last(observer, picture, joint) else ""
    alone = "{{ raise_exception('This model needs a picture.') }}"
    with suppress(Exception):
        start, end = map(_literal, _around(observer, "user"))
        alone = f"{{{{ {start} }}}}{{% for part in parts %}}{{{{ part.text }}}}{{% endfor %}}{{{{ {end} }}}}"
    return (
        "{% if messages | length > 1 %}{{ raise_exception('This model takes one message.') }}{% endif %}\n"
        "{% set parts = messages[0].content %}\n"
        f"{{% if 'image' not in parts | map(attribute='type') | list %}}{alone}{{% else %}}\n"
        f"{{{{ {_literal(opening)} }}}}{{% for part in parts %}}\n"
        f"{{% if part.type != 'image' %}}{{{{ part.text }}}}{{% else %}}{{{{ {_literal(placeholder)} }}}}"
        "{% if 'image' not in parts[loop.index:] | map(attribute='type') | list %}\n"
        f"{{{{ {_literal(joint)} }}}}{{% endif %}}{{% endif %}}\n"
        f"{{% endfor %}}{{{{ {_literal(closing)} }}}}{{% endif %}}"
    )


def _only_after_the_last(observer: Observer, picture: Picture, marker: str) -> bool:
    """As PaliGemma writes its BOS token."""
    with suppress(Exception):  # not every processor takes two pictures
        return observer.ask(Message("user", [picture, picture, _WORDS[0]])).text.count(marker) == 1
    return False


def framed_template(template: str, rendered: str, written: str, tag: str) -> str | None:
    """The model's own, for a processor that only puts something before it, such as a BOS token."""
    at = written.find(rendered.partition(tag)[0])
    return f"{{{{ {_literal(written[:at])} }}}}{template}" if at > 0 else None
