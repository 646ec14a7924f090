import json
import re

import pytest
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.quality.dataset import load_dataset

PICTURE = {"type": "image_url", "image_url": {"url": "pics/a.png"}}
REQUESTS = [
    {"messages": [{"role": "user", "content": [PICTURE, {"type": "text", "text": "Qu'est-ce?\u2028你好"}]}]},
    {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 5},
]
LINES = [json.dumps(request, ensure_ascii=False) for request in REQUESTS]
PLAIN = "\n".join(LINES) + "\n"


@pytest.fixture
def load(tmp_path):
    (tmp_path / "pics").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "pics" / "a.png")

    def read(content, **options):
        (tmp_path / "d.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(tmp_path / "d.jsonl", 24, **options)

    return read


FORMS = {
    "bom": PLAIN.encode("utf-8-sig"),
    "joined": b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
    "utf-16": PLAIN.encode("utf-16"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "blank lines": "\n \n" + "\n\n".join(LINES),
    "indented": "\n".join(json.dumps(request, indent=2) for request in REQUESTS),
    "one list": json.dumps(REQUESTS, indent=2),
    "repeats": PLAIN * 3,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_dataset_means_the_same_however_it_was_saved(load, form):
    assert [probe.content() for probe in load(FORMS[form]).probes] == [probe.content() for probe in load(PLAIN).probes]


def test_a_samples_own_length_holds_unless_one_is_fixed(load):
    assert [probe.turns[0].max_new_tokens for probe in load(PLAIN).probes] == [24, 5]
    assert [probe.turns[0].max_new_tokens for probe in load(PLAIN, is_fixed=True).probes] == [24, 24]


def test_what_is_not_applied_is_said_once(load):
    lines = [json.dumps({"messages": [{"role": "user", "content": str(n % 11)}], "temperature": 1}) for n in range(12)]
    repeats, sampling = load("\n".join(lines)).warnings
    assert "1 sample" in repeats
    assert re.fullmatch(r"A sample sets temperature.*\(line 1, line 2, line 3 and 8 more\)", sampling)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("[]", "is empty"),
        (f"{LINES[0]}\n\n{LINES[1][:-4]}", "line 3 cannot be used: it is not valid JSON"),
        ("image,prompt\na.png,hi\n", "Each line must be one JSON object"),
        (f'{PLAIN}{{"prompt": "hi"}}', "line 3 cannot be used: it has no `messages`"),
        (PLAIN.replace("a.png", "b.png"), "b.png is not a file"),
        ('{"messages": "café"}'.encode("cp1252"), "Save it as UTF-8"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_dataset_is_named_with_its_line(load, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(content)
