import base64
import json

import numpy as np
import pytest
from PIL import Image

from enabler_utils.errors import BadInput
from enabler_utils.models.files import ModelFiles
from enabler_utils.playbook.parameters import parse_parameters
from enabler_utils.probes.asked import fitted, with_system
from enabler_utils.probes.conversation import load_conversation, parse_conversation
from enabler_utils.probes.images import card
from enabler_utils.probes.probe import Probe, Turn
from support.video import frames, write_video

PIXELS = card(40, 30).decode()


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def image(url):
    return {"type": "image_url", "image_url": {"url": url, "detail": "auto"}}


def data_url(path, kind):
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


@pytest.fixture
def read(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a b.png")

    def read(*messages, **fields):
        return parse_conversation(json.dumps({"messages": messages, **fields}), tmp_path, "chat.json")

    return read


def test_a_request_to_a_server_is_read_as_it_is(read, tmp_path):
    call = {"id": "1", "type": "function", "function": {"name": "total", "arguments": '{"of": "é"}'}}
    tools = [{"type": "function", "function": {"name": "total"}}]
    found = read(
        {"role": "developer", "content": "Be brief."},
        user("Before", image(data_url(tmp_path / "a b.png", "image/png")), "after"),
        {"role": "assistant", "content": None, "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "1", "content": "12"},
        **{"model": "m", "stream": True, "tools": tools, "tool_choice": "auto", "temperature": 0.7, "stop": ["\n"]},
        **{"max_completion_tokens": 9, "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}},
    )
    assert [message.role for message in found.messages] == ["system", "user", "assistant", "tool"]
    before, picture, after = found.messages[1].parts
    assert (before, after) == ("Before", "after")
    assert np.array_equal(picture.pixels(), PIXELS)
    assert found.messages[2].fields["tool_calls"][0]["function"]["arguments"] == {"of": "é"}
    assert found.template_arguments == {"enable_thinking": False, "tools": tools}
    assert found.max_new_tokens == 9
    assert found.unapplied == ("stream",)
    assert found.decoding == {"do_sample": True, "temperature": 0.7, "stop": ["\n"]}
    assert all(name in " ".join(found.notes) for name in found.unapplied)


def test_each_valid_message_of_an_assistant_reaches_the_template(read):
    call = {"name": "total", "arguments": '{"of": 1}'}
    found = read(
        user("a"),
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "Never."}]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm."},
        {"role": "assistant", "function_call": call, "audio": None},
        {"role": "function", "name": "total", "content": None},
        functions=[{"name": "total"}],
    )
    called = {"type": "function", "function": {"name": "total", "arguments": {"of": 1}}}
    assert [(message.role, *message.parts, message.fields) for message in found.messages[1:]] == [
        ("assistant", "No.", {}),
        ("assistant", "Never.", {}),
        ("assistant", "", {"reasoning_content": "Hm."}),
        ("assistant", "", {"tool_calls": [called]}),
        ("tool", "", {"name": "total"}),
    ]
    assert found.template_arguments == {"tools": [{"type": "function", "function": {"name": "total"}}]}


def test_what_cannot_change_the_comparison_is_named_unless_it_is_what_runs(read):
    part = {"type": "image_url", "image_url": {"url": "a b.png", "detail": "high"}, "cache_control": {"type": "a"}}
    found = read(user(part), stream=True, parallel_tool_calls=False)
    assert set(found.unapplied) == {"detail", "cache_control", "stream", "parallel_tool_calls"}
    assert read(user(image("a b.png")), stream=False, skip_special_tokens=True, temperature=0).notes == ()


def test_pictures_beside_the_messages_go_to_their_tags(read):
    found = read({"role": "user", "content": "Is <image> a <video> tag?"}, images=["a b.png"])
    before, picture, after = found.messages[0].parts
    assert (before, after) == ("Is ", " a <video> tag?")
    assert np.array_equal(picture.pixels(), PIXELS)


def test_each_spelling_of_an_image_gives_the_same_probe(read, tmp_path):
    path = tmp_path / "a b.png"
    parts = [
        *map(image, ("a b.png", ".\\a b.png", str(path), path.as_uri(), data_url(path, "image/png").rstrip("="))),
        {"type": "image_url", "image_url": "a b.png"},
        {"type": "input_image", "image_url": "a b.png"},
        *({"type": "image", key: "a b.png"} for key in ("image", "url", "path")),
    ]
    plain = Probe.ask("plain", card(40, 30), "What?", max_new_tokens=5).content()
    assert plain["turns"] == [{"parts": [{"picture": card(40, 30).digest}, {"text": "What?"}], "max_new_tokens": 5}]
    assert [read(user(part, "What?")).as_probe("any", 5).content() for part in parts] == [plain] * len(parts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_in_any_unicode_encoding(tmp_path, encoding):
    (tmp_path / "chat.json").write_text('[{"role": "user",\r\n"content": "déjà"}]', encoding=encoding)
    assert load_conversation(tmp_path / "chat.json").messages[0].parts == ("déjà",)


@pytest.mark.parametrize("count", [16, 16.0, "16"])
def test_a_count_may_be_spelled_as_servers_take_it(read, count):
    assert read(user("a"), max_tokens=count).max_new_tokens == 16


def test_a_video_is_a_file_a_data_url_or_a_list_of_frames(read, tmp_path):
    path = write_video(tmp_path / "clip.mkv", [PIXELS] * 2, fps=5)
    parts = [
        {"type": "video_url", "video_url": {"url": "clip.mkv"}},
        {"type": "video_url", "video_url": {"url": data_url(path, "video/x-matroska")}},
        {"type": "video", "video": ["a b.png", "a b.png"], "fps": 5},
    ]
    assert len({read(user(part)).messages[0].parts[0].digest for part in parts}) == 1


def test_earlier_media_end_a_turn_whose_answer_gives_way_to_the_given_one(read):
    said = [user("Hello"), {"role": "assistant", "content": "Hi"}, user(image("a b.png"), "What?")]
    said += [{"role": "assistant", "content": "A card"}, user("Why?"), {"role": "assistant", "content": "Because"}]
    found = read(*said)
    probe = found.as_probe("any", 7)
    assert [(len(turn.messages), turn.max_new_tokens, turn.answer_stays) for turn in probe.turns] == [
        (3, 1, False),
        (2, 7, True),
    ]
    assert probe.chat
    assert probe.messages_in_context(1) == list(found.messages)
    assert (found.labels, len(probe.notes)) == (("Because",), 1)


def test_all_that_a_template_sees_changes_the_key_of_a_trace(read):
    hello = user("Hello")
    conversations = [
        read(hello),
        read(hello | {"name": "Ann"}),
        read({"role": "system", "content": "Hello"}, hello),
        read({"role": "assistant", "content": "Hello"}, hello),
        read(hello, tools=[{"a": 1, "b": 2}]),
        read(hello, tools=[{"b": 2, "a": 1}]),
        read(hello, enable_thinking=False),
    ]
    keys = {json.dumps(one.as_probe("any", 1).content(), sort_keys=True) for one in conversations}
    assert len(keys) == len(conversations)


@pytest.mark.parametrize(
    ("messages", "fields", "complaint"),
    [
        ([user(image("https://example.invalid/a.png"))], {}, "message 1, .* only files on this machine"),
        ([user(image("missing.png"))], {}, "missing.png is not a file"),
        ([user(image("data:image/png;base64,a?c"))], {}, "not valid base64"),
        ([user(image("data:image/png;base64,abcd"))], {}, "image in part 1 of message 1 cannot be read"),
        ([user({"type": "input_audio"})], {}, "audio"),
        ([user({"type": "text", "text": 5})], {}, "needs a string"),
        ([user("\ud800")], {}, "no character"),
        ([{"role": "usr", "content": "a"}], {}, "role cannot be 'usr'.*user"),
        ([{"role": "user"}], {}, "`content` is missing"),
        ([{"role": "user", "content": "a", "images": ["a b.png"]}], {}, "`images` stands beside"),
        ([{"role": "system", "content": "a"}], {}, "no user message"),
        ([], {}, "`messages` is wrong"),
        ([user("a")] * 1001, {}, "at most 1000"),
        ([user(*[image("a b.png")] * 101)], {}, "limit of 100 images"),
        ([user({"type": "image_url", "image_url": {"url": "a b.png", "detail": "low"}})], {}, "`detail`"),
        ([user({"type": "image", "image": "a b.png", "max_pixels": 784})], {}, "`max_pixels`"),
        ([user({"type": "text", "text": "a", "image": "a b.png"})], {}, "`image`"),
        ([user("a")], {"extra_body": {"mm_processor_kwargs": {"max_pixels": 784}}}, "`mm_processor_kwargs`"),
        ([user("a")], {"skip_special_tokens": False}, "`skip_special_tokens`"),
        ([user("<image><image>")], {"images": ["a b.png"]}, "1 image.* places for 2"),
        ([user("<image>")], {"images": ["a b.png"] * 2}, "2 image.* places for 1"),
        ([user("<image>")], {"images": []}, "0 image.* places for 1"),
        ([user(image("a b.png"))], {"images": ["b.png"]}, "1 image.* places for 0"),
        ([user("a")], {"audios": ["a.wav"]}, "`audios`"),
        ([user("a")], {"images": ["a b.png"], "rejected_images": ["b.png"]}, "`rejected_images`"),
        ([user("a")], {"image": "a b.png", "image_path": "b.png"}, "`image_path`"),
        ([user("a"), {"role": "assistant", "content": "<image>"}], {"images": ["a b.png"]}, "answer holds media"),
        ([user("a")], {"max_tokens": 0}, "`max_tokens` is wrong"),
        ([user("a")], {"continue_final_message": True}, "goes on with its last message"),
        ([user("a")], {"chat_template_kwargs": {"tokenize": False}}, "cannot set 'tokenize'"),
    ],
)
def test_what_cannot_be_compared_is_refused_by_name(read, messages, fields, complaint):
    with pytest.raises(BadInput, match=complaint):
        read(*messages, **fields)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("{}", "no `messages`"), ("[]\n[]", "one request"), ('{"a": 1, "a": 2}', "twice"), ("[" * 9999, "too deeply")],
)
def test_broken_json_is_refused(tmp_path, text, complaint):
    with pytest.raises(BadInput, match=complaint):
        parse_conversation(text, tmp_path, "chat.json")


def test_a_system_prompt_opens_each_request_and_a_chat_once(read):
    turns = (Turn(("a",), 1), Turn(("b",), 1))
    for chat, counts in ((False, [1, 1]), (True, [1, 0])):
        assert [len(turn.earlier) for turn in with_system(Probe("any", turns, chat), "Hush").turns] == counts
    own = with_system(read({"role": "system", "content": "Own"}, user("a")).as_probe("any", 1), "Hush")
    assert [message.parts for message in own.turns[0].earlier] == [("Own",)]
    assert "keeps it" in own.notes[0]


def test_a_switch_that_the_template_does_not_read_is_named(read, tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ tools }}")
    probe = read(user("a"), tools=[{}], chat_template_kwargs={"enable_thinkin": False}).as_probe("any", 1)
    (note,) = fitted(probe, ModelFiles(tmp_path)).notes
    assert "enable_thinkin" in note and "tools" not in note


def test_images_may_be_a_folder_or_a_glob(tmp_path):
    (folder := tmp_path / "shots [new]").mkdir()
    for name in ("10.png", "2.PNG", "._2.png", "3.jpg"):
        Image.fromarray(frames(1)[0]).save(folder / name)
    (folder / "Thumbs.db").touch()

    def names(given):
        return [path.name for path in parse_parameters({"model_id": "m", "images": str(given)}).images]

    assert names(folder) == ["2.PNG", "3.jpg", "10.png"]
    assert names(folder / "*.jpg") == names(tmp_path / "**" / "3.*") == ["3.jpg"]
    with pytest.raises(BadInput, match="no image in"):
        names(folder / "*.webp")
