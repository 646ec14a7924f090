import base64
import csv
import gzip
import io
import json
import pickle
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from enabler_utils.errors import BadInput
from enabler_utils.probes import containers
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe
from enabler_utils.quality.dataset import load_dataset
from support.video import frames, write_video

A, B = card(16, 12), card(16, 12, 1)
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
    for name, picture in (("a.png", A), ("b.png", B)):
        Image.fromarray(picture.decode()).save(tmp_path / "pics" / name)

    def read(content, name="d.jsonl", **options):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(tmp_path / name, 24, **options)

    return read


def contents(dataset):
    return [probe.content() for probe in dataset.probes]


def asking(*parts):
    return Probe.ask("any", *parts, max_new_tokens=24).content()


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def chat(question, answer="Yes"):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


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
    assert contents(load(FORMS[form])) == contents(load(PLAIN))


def test_a_samples_own_length_holds_unless_one_is_fixed(load):
    assert [probe.turns[0].max_new_tokens for probe in load(PLAIN).probes] == [24, 5]
    assert [probe.turns[0].max_new_tokens for probe in load(PLAIN, is_fixed=True).probes] == [24, 24]


PARTS = [{"type": "image", "text": None}, {"type": "text", "text": "Why?"}]
TURNS = [{"from": "human", "value": "<image>\nWhy?"}, {"from": "gpt", "value": "Yes"}]
SAMPLES = {
    "LlamaFactory": {"messages": chat("<image>Why?"), "images": ["pics/a.png"]},
    "Alpaca": {"instruction": "<image>Why?", "input": "", "output": "Yes", "images": ["pics/a.png"], "history": []},
    "ms-swift without a tag": {"messages": chat("Why?"), "images": [{"bytes": None, "path": "pics/a.png"}]},
    "ms-swift query": {"query": "<image>Why?", "response": "Yes", "images": "pics/a.png", "videos": []},
    "LLaVA": {"id": "0001.jpg", "image": "pics/a.png", "conversations": TURNS},
    "TRL": {"messages": chat(PARTS, [{"type": "text", "text": "Yes"}]), "images": ["pics/a.png"]},
    "TRL prompt": {"prompt": chat(PARTS)[:1], "completion": chat("")[1:], "image": "pics/a.png"},
    "VQA": {"image_path": "pics/a.png", "question": "Why?", "answers": [{"answer": "Yes"}]},
    "a column of its own": {"Screenshot": "pics/a.png", "Question": "Why?", "Answer": "Yes"},
    "capitals": {"Image": "pics/a.png", "Conversations": [turn | {"from": turn["from"].upper()} for turn in TURNS]},
    "wrapped": {"data": [{"image": "pics/a.png", "question": "Why?", "answers": ["Yes"]}]},
}


@pytest.mark.parametrize("form", SAMPLES)
def test_a_sample_means_the_same_in_each_form(load, form):
    found = load(SAMPLES[form])
    assert (contents(found), list(found.labels.values()), found.warnings) == ([asking(A, "Why?")], [("Yes",)], [])


def test_media_stand_where_their_tags_say(load, tmp_path):
    write_video(tmp_path / "clip.mp4", frames(2))
    pictures = ["pics/a.png", "pics/b.png"]
    found = load(
        [
            {"messages": chat("1<image>2<video><image>"), "images": pictures, "videos": ["clip.mp4"]},
            {"messages": chat([{"type": "image", "index": 1}, {"type": "image", "index": 0}]), "images": pictures},
            {"question": "<image 2>or<image 1>", "image_2": pictures[1], "image_1": pictures[0], "image_3": None},
            {"conversations": TURNS, "video": "clip.mp4"},
            {"question": "<video>Why?", "video": pictures},
        ]
    )
    assert [str(probe.turns[0]) for probe in found.probes] == [
        "1 [a.png] 2 [clip.mp4] [b.png]",
        "[b.png] [a.png]",
        "[b.png] or [a.png]",
        "[clip.mp4] Why?",
        "[part 1 of message 1] Why?",
    ]
    assert np.array_equal(found.sample(5).videos[0].frames(), [A.decode(), B.decode()])


def test_a_system_prompt_a_history_and_tools_in_fields_of_their_own_are_applied(load):
    turns = [("human", "Sum"), ("function_call", '{"name": "sum", "arguments": {}}'), ("observation", "3")]
    sample = {"system": "Hush", "history": [["Hi", "Hello"]], "tools": '[{"name": "sum"}]'}
    (probe,) = load(sample | {"conversations": [{"from": who, "value": text} for who, text in turns]}).probes
    messages = probe.messages_in_context(0)
    assert [message.role for message in messages] == ["system", "user", "assistant", "user", "assistant", "tool"]
    assert messages[4].fields["tool_calls"][0]["function"]["name"] == "sum"
    assert probe.template_arguments == {"tools": [{"name": "sum"}]}


ROWS = [("pics/a.png", 'Is it "red", or; not?', "007"), ("pics/b.png", "Two\nlines é", "NA")]
ASKED = [asking(A, ROWS[0][1]), asking(B, ROWS[1][1])]


def as_csv(rows=ROWS, header=("image", "question", "answer"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


def as_table(image):
    rows = [{"image": image(p.decode()), "question": q, "answer": a} for p, (_, q, a) in zip((A, B), ROWS, strict=True)]
    return pa.Table.from_pylist(rows)


def data_url(pixels):
    return f"data:image/png;base64,{base64.b64encode(png(pixels)).decode()}"


def as_parquet(table):
    parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


EMBEDDED = as_table(lambda pixels: {"bytes": png(pixels), "path": "gone.png"})
TABLES = {
    "plain.csv": as_csv(),
    "excel.csv": ("sep=;\nMy questions\n\n" + as_csv(header=("Image ", "QUESTION", "Answer"), delimiter=";")).encode(
        "utf-8-sig"
    ),
    "tabs.txt": (as_csv(delimiter="\t") + "\t\t\n").encode("utf-16"),
    "pandas.csv": as_csv([([path], q, [a]) for path, q, a in ROWS], ("images", "question", "answers")),
    "urls.csv.gz": gzip.compress(as_csv([row.values() for row in as_table(data_url).to_pylist()]).encode()),
    "urls.jsonl.gz": gzip.compress("\n".join(map(json.dumps, as_table(data_url).to_pylist())).encode()),
    "bytes.parquet": as_parquet(as_table(png)),
    "datasets.parquet": as_parquet(EMBEDDED),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_means_the_same_in_each_container(load, name):
    found = load(TABLES[name], name)
    assert (contents(found), list(found.labels.values()), found.warnings) == (ASKED, [("007",), ("NA",)], [])
    assert np.array_equal(pickle.loads(pickle.dumps(found.sample(2))).pictures[0].pixels(), B.decode())


def save_split(folder, table):
    folder.mkdir()
    (folder / "state.json").write_text("{}")
    for number in range(2):
        with pa.ipc.new_stream(folder / f"data-0000{number}-of-00002.arrow", table.schema) as writer:
            writer.write(table.slice(number, 1))


def test_a_saved_dataset_is_read_shard_by_shard_with_the_names_of_its_classes(tmp_path):
    features = {"answer": {"_type": "ClassLabel", "names": ["cat", "dog"]}}
    table = EMBEDDED.set_column(2, "answer", [[1, 0]])
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    (tmp_path / "dataset_dict.json").write_text("{}")
    save_split(tmp_path / "test", table)
    for folder in (tmp_path, tmp_path / "test"):
        found = load_dataset(folder, 24)
        assert (contents(found), found.labels) == (ASKED, {"row 1": ("dog",), "row 2": ("cat",)})
    save_split(tmp_path / "train", table)
    with pytest.raises(BadInput, match=re.escape(str(tmp_path / "train"))):
        load_dataset(tmp_path, 24)


def test_one_prompt_serves_a_folder_and_a_table_without_questions(load, tmp_path):
    (tmp_path / "pics" / "more").mkdir()
    (tmp_path / "pics" / "b.png").rename(tmp_path / "pics" / "more" / "b #1%20.PNG")
    (tmp_path / "pics" / "._a.png").touch()
    assert contents(load_dataset(tmp_path / "pics", 24, prompt="Why?")) == [asking(A, "Why?"), asking(B, "Why?")]
    with pytest.raises(BadInput, match="image_prompts"):
        load_dataset(tmp_path / "pics", 24)
    assert contents(load("file_name\na.png\n", "pics/metadata.csv", prompt="Why?")) == [asking(A, "Why?")]
    assert contents(load_dataset(tmp_path / "pics", 24, prompt="Why?")) == [asking(A, "Why?")]
    assert len(load(PLAIN, prompt="Why?").notes) == 1


def test_embedded_pictures_are_not_held_in_memory(tmp_path):
    random = np.random.default_rng(0)
    pictures = [png(random.integers(0, 256, (200, 200, 3), np.uint8)) for _ in range(100)]
    parquet.write_table(pa.table({"image": pictures}), tmp_path / "d.parquet", row_group_size=10)
    tracemalloc.start()
    found = load_dataset(tmp_path / "d.parquet", 24, prompt="Why?")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() < sum(map(len, pictures)) / 3
    assert png(found.sample(37).pictures[0].pixels()) == pictures[36]


def test_repeats_keep_their_numbers_and_pool_their_labels_and_notes_in_any_order(load):
    samples = [{"question": "a", "answer": 2}, {"question": "a", "answer": "1", "best_of": 2}, {"question": "b"}]
    for order in ([0, 1, 2], [1, 0, 2]):
        found = load([samples[index] for index in order])
        assert (found.labels, found.numbers) == ({"item 1": ("1", "2")}, {"item 1": 1, "item 3": 3})
        assert [found.sample(number).name for number in (1, 2, 3)] == ["item 1", "item 1", "item 3"]
        assert found.sample(1).unapplied == ("best_of",) and "best_of" in found.sample(1).notes[0]
    for number in (0, 4):
        with pytest.raises(BadInput, match="1 to 3"):
            found.sample(number)


def test_samples_on_one_line_keep_their_own_labels(load):
    found = load('{"question": "a", "answer": {"b": 1}} {"question": "c", "answer": ["d", "e"]}')
    assert [found.labels[probe.name] for probe in found.probes] == [('{"b": 1}',), ("d", "e")]


def test_what_is_not_applied_is_said_once(load):
    found = load([{"question": str(n % 11), "best_of": 2} for n in range(12)])
    assert (len(found.probes), len(found.notes), len(found.warnings)) == (11, 1, 2)
    assert "best_of" in found.warnings[1]


def test_the_limit_of_a_text_holds_after_unpacking(load, monkeypatch):
    monkeypatch.setattr(containers, "MAX_TEXT_BYTES", 2**20)
    with pytest.raises(BadInput, match="1 MB"):
        load(gzip.compress(b" " * 2**21), "d.jsonl.gz")


INDENTED = json.dumps(REQUESTS, indent=2)
TYPO_LINE = INDENTED[: INDENTED.index('"hi"')].count("\n") + 1


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("d.jsonl", "", "is empty"),
        ("d.json", "[]", "is empty"),
        ("d.jsonl", f"{LINES[0]}\n\n{LINES[1][:-4]}", "line 3"),
        ("d.jsonl", f"{LINES[0]}\n{LINES[1][:-1]}\n{LINES[0]}", "line 2 "),
        ("d.json", INDENTED.replace('"hi"', "hi"), f"line {TYPO_LINE},"),
        ("d.json", INDENTED.replace('"hi"', '"hi",'), f"line {TYPO_LINE},"),
        ("d.json", {"messages": chat(None), "images": ["pics/a.png"]}, "`content`"),
        ("d.jsonl", f'{PLAIN}{{"qestion": "hi"}}', "line 3 .*qestion"),
        ("d.jsonl", PLAIN.replace("a.png", "c.png"), "line 1 .*c.png"),
        ("d.jsonl", '\n{"messages": "café"}'.encode("cp1252"), "line 2 .*UTF-8"),
        ("d.json", "[" * 100_000, "too deeply"),
        ("d.csv", "a,b\n1,2\n", "columns"),
        ("d.csv", "image,question\npics/a.png,Red, or blue?\n", "line 2"),
        ("d.csv", 'image,question\npics/a.png,"Red?\npics/b.png,Blue?\n', "line 2"),
        ("d.csv", "image,question\n,<image>Why?\n", "line 2 .*0 image"),
        ("d.csv", "image,question\nhttps://example.invalid/a.png,Why?\n", "only files on this machine"),
        ("d.csv", "image,mask,question\npics/a.png,pics/b.png,Why?\n", "`mask`"),
        ("d.json", {"question": "Why?", "metadata": {"file": "pics/a.png"}}, "`metadata`"),
        ("d.json", {"question": "Why?", "video": "pics/a.png"}, "still image"),
        ("d.parquet", TABLES["bytes.parquet"][:-9], "d.parquet"),
        ("d.jsonl.gz", TABLES["urls.jsonl.gz"][:-9], "d.jsonl.gz"),
        ("d.xlsx", "PK", "CSV"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_bad_dataset_is_named_with_its_line(load, name, content, named):
    with pytest.raises(BadInput, match=named):
        load(content, name)
