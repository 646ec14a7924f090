"""Reading and editing GenAI's VLM test suite. It is parsed, never run."""

import ast
import json
import operator
import re
from collections.abc import Iterator

from packaging.version import Version

from enabler_utils.errors import BadInput
from enabler_utils.port.checkout import missing_anchor
from enabler_utils.port.patch import Draft
from enabler_utils.port.suite_entry import SuiteEntry

SUITE = "tests/python_tests/test_vlm_pipeline.py"

_SKIP_FUNCTION = "_maybe_skip_unsupported_model_export"
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, ">=": operator.ge, ">": operator.gt}
_OUTSIDE = {">=": "<", "<=": ">"}


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)


def _parse(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        raise BadInput(f"{SUITE} in the checkout is not valid Python ({error}). Repair it first.") from error


def _reached(body: list[ast.stmt], version: str) -> Iterator[ast.stmt]:
    """The top-level statements that run under one version of transformers."""
    for statement in body:
        match statement:
            case ast.If(
                test=ast.Call(
                    func=ast.Name(id="is_transformers_version"),
                    args=[ast.Constant(value=str(comparison)), ast.Constant(value=str(bound))],
                )
            ) if comparison in _COMPARISONS:
                taken = _COMPARISONS[comparison](Version(version), Version(bound))
                yield from _reached(statement.body if taken else statement.orelse, version)
            case _:
                yield statement


def _assignments(text: str, version: str) -> dict[str, ast.expr]:
    values = {}
    for statement in _reached(_parse(text).body, version):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if statement.value:
                values[name] = statement.value
    return values


def _strings(node: ast.expr | None, values: dict[str, ast.expr]) -> list[str]:
    """The ids in a list, or the keys of a dictionary, with names looked up."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.Name(id=name):
            return _strings(values.get(name), {key: value for key, value in values.items() if key != name})
        case ast.Starred(value=inner):
            return _strings(inner, values)
        case ast.List(elts=items) | ast.Set(elts=items) | ast.Dict(keys=items):
            return [text for item in items for text in _strings(item, values)]
    return []


def listed_ids(text: str, version: str) -> list[str]:
    """The models that the suite tests under one version of transformers."""
    values = _assignments(text, version)
    return _strings(values.get("MODEL_IDS"), values)


def add_model(draft: Draft, entry: SuiteEntry, constant: str, version: str) -> None:
    """List the model for `version` of transformers, with its tags, resolution and skips. What is there is kept."""
    if entry.model_id not in _define(draft, entry, constant, version):
        draft.notes.append(f"{constant} in {SUITE} names another model, and is left alone.")
        return

    def add(name: str, value: str | None = None) -> None:
        values = _assignments(draft[SUITE], version)
        collection = values.get(name)
        if not isinstance(collection, ast.Dict if value else ast.List):
            raise missing_anchor(SUITE, f"the {'dictionary' if value else 'list'} `{name}`")
        if entry.model_id not in _strings(collection, values):
            _append(draft, collection, f"{constant}: {value}" if value else constant)

    add("VIDEO_MODEL_IDS" if entry.video_tag and entry.port_has_video else "MODEL_IDS")
    if entry.image_tag:
        add("IMAGE_TAG_GENERATOR_BY_MODEL", f"lambda idx: {_literal(entry.image_tag)}")
    if entry.video_tag:
        add("VIDEO_TAG_GENERATOR_BY_MODEL", f"lambda idx: {_literal(entry.video_tag)}")
    if entry.resolution:
        add("RESOLUTION_BY_MODEL", str(entry.resolution))
    _add_skip(draft, entry, constant)


def _define(draft: Draft, entry: SuiteEntry, constant: str, version: str) -> list[str]:
    """Name the id above the first list of models, unless the name exists. Returns what the name holds."""
    definition = f"{constant} = {_literal(entry.model_id)}\n"
    # The real model stands in only until a tiny one is hosted.
    draft[SUITE] = draft[SUITE].replace(f"\n{constant} = {_literal(entry.hub_id)}\n", f"\n{definition}")
    values = _assignments(draft[SUITE], version)
    if constant in values:
        return _strings(values[constant], values)
    lists = r"^(?:VIDEO_)?MODEL_IDS\b|^if .*:\n(?:[ \t]+#.*\n)*[ \t]+(?:VIDEO_)?MODEL_IDS\b"
    draft.insert(SUITE, draft.find(SUITE, lists, "the list `MODEL_IDS`")[0].start(), definition + "\n")
    return [entry.model_id]


def _offset(text: str, node: ast.expr | ast.stmt) -> int:
    """Where a node ends. `ast` counts columns in bytes."""
    *above, line = text.split("\n")[: node.end_lineno]
    return sum(len(earlier) + 1 for earlier in above) + len(line.encode()[: node.end_col_offset].decode())


def _append(draft: Draft, collection: ast.List | ast.Set | ast.Dict, item: str) -> None:
    """Add a last item: many tests take the first model of a list, and must keep theirs."""
    text = draft[SUITE]
    items = collection.values if isinstance(collection, ast.Dict) else collection.elts
    bracket = _offset(text, collection) - 1
    line_start = text.rfind("\n", 0, bracket) + 1
    indent = text[line_start:bracket]
    if indent.strip():
        draft.insert(SUITE, _offset(text, items[-1]) if items else bracket, f", {item}" if items else item)
        return
    draft.insert(SUITE, line_start, f"{indent}    {item},\n")
    if items and "," not in re.sub(r"#.*", "", text[_offset(text, items[-1]) : bracket]):
        draft.insert(SUITE, _offset(text, items[-1]), ",")


def _add_skip(draft: Draft, entry: SuiteEntry, constant: str) -> None:
    outside = [f'is_transformers_version("{_OUTSIDE[bound.operator]}", "{bound.version}")' for bound in entry.window]
    if outside:
        condition = outside[0] if len(outside) == 1 else f"({' or '.join(sorted(outside))})"
        head = f"if model_id == {constant} and "
        reason = f"The export of this model needs transformers{entry.window}."
        _extend_skips(draft, head, f'{head}{condition}:\n        pytest.skip("{reason}")')


def skip_where_optimum_lacks(draft: Draft, entry: SuiteEntry, constant: str) -> None:
    """The shared jobs select the model too, and keep their older optimum-intel."""
    head = f"if model_id == {constant}:\n"
    skip = (
        f"{head}"
        "        from optimum.intel.openvino.modeling_visual_language import MODEL_TYPE_TO_CLS_MAPPING\n\n"
        f"        if {_literal(entry.model_type)} not in MODEL_TYPE_TO_CLS_MAPPING:\n"
        '            pytest.skip("The export of this model needs a newer optimum-intel.")'
    )
    _extend_skips(draft, head, skip)


def _extend_skips(draft: Draft, head: str, statement: str) -> None:
    """Unless a statement that begins with `head` is there, perhaps edited."""
    text = draft[SUITE]
    functions = (node for node in _parse(text).body if isinstance(node, ast.FunctionDef))
    function = next((node for node in functions if node.name == _SKIP_FUNCTION), None)
    if not function:
        raise missing_anchor(SUITE, f"the function `{_SKIP_FUNCTION}`")
    if head not in (ast.get_source_segment(text, function) or ""):
        draft.insert(SUITE, (text + "\n").index("\n", _offset(text, function)), f"\n    {statement}")


def trust_own_code(draft: Draft, entry: SuiteEntry, name: str, version: str) -> bool:
    """Add `name` to the models that the suite exports with trust_remote_code. False if it has no such list."""
    values = _assignments(draft[SUITE], version)
    for call in (node for node in ast.walk(_parse(draft[SUITE])) if isinstance(node, ast.Call)):
        arguments = {argument.arg: argument.value for argument in call.keywords}
        match arguments.get("trust_remote_code") if "export" in arguments else None:
            case ast.Constant(value=True):
                return True
            case ast.Compare(ops=[ast.In()], comparators=[named]):
                trusted = values.get(named.id) if isinstance(named, ast.Name) else named
                if isinstance(trusted, ast.List | ast.Set):
                    if entry.model_id not in _strings(trusted, values):
                        _append(draft, trusted, name)
                    return True
    return False


def joins_npu_tests(text: str, entry: SuiteEntry, version: str) -> bool:
    values = _assignments(text, version)
    left_out = (_strings(values.get(name), values) for name in ("NPU_UNSUPPORTED_MODELS", "VIDEO_MODEL_IDS"))
    return "NPU_UNSUPPORTED_MODELS" in values and not any(entry.model_id in ids for ids in left_out)
