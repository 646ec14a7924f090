"""The files and folders that hold samples: JSON, CSV, Parquet, Arrow, and loose pictures."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

from enabler_utils.errors import BadInput
from enabler_utils.probes.forms import IMAGE_FILE, VIDEO_FILE, field_name, is_known_field, unique
from enabler_utils.probes.images import in_natural_order
from enabler_utils.probes.sources import Spool

MAX_TEXT_BYTES = 200 * 2**20
MAX_SAMPLES = 100_000
_TABLES = (".parquet", ".arrow")
_FORMS = "Give JSON Lines, JSON, CSV, Parquet, a saved `datasets` folder or a folder of pictures."
_HEADER_WITHIN = 20  # rows; a title may stand above it
_WHOLE_LINE = re.compile(r"\{.+\s*?(^\{|\Z)", re.MULTILINE)

Entry = tuple[str, Any]  # a sample's place, such as "line 3", and its fields


def entries_of(path: Path, spool: Spool) -> list[Entry]:
    """Embedded bytes go to the spool."""
    try:
        entries = list(islice(_in_folder(path, spool) if path.is_dir() else _in_file(path, spool), MAX_SAMPLES + 1))
    except OSError as error:
        raise BadInput(f"The dataset {path} cannot be read: {error.strerror or error}.") from None
    _check_count(path, len(entries))
    if not entries:
        raise BadInput(f"The dataset {path} is empty. {_FORMS}")
    return entries


def text_of(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
        if len(content) > MAX_TEXT_BYTES:
            raise BadInput(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MB. Give its media as files.")
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise BadInput(f"{path}, line {line} is no text in UTF-8. Save it as UTF-8.") from None


def json_values(text: str, name: str) -> Iterator[Entry]:
    """Each stands on one line, or is laid out over several."""
    decoder, end, line = json.JSONDecoder(object_pairs_hook=unique), 0, 1
    begin = re.compile(r"[^\s\ufeff]")  # files that were joined keep their byte order marks
    while found := begin.search(text, end):
        line += text.count("\n", end, start := found.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise BadInput(f"{name}, {_json_problem(error, start, line)}.") from None
        except (ValueError, RecursionError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise BadInput(f"The JSON that begins in {name}, line {line} cannot be used: {problem}.") from None
        yield f"line {line}", value
        line += text.count("\n", start, end)


def _json_problem(error: json.JSONDecodeError, start: int, line: int) -> str:
    """The parser notices a stray comma, and a line that breaks off, only on a later line."""
    text, before = error.doc, error.doc[: error.pos].rstrip()
    if before.endswith(",") and text.startswith(("]", "}"), error.pos):
        error = json.JSONDecodeError("Remove the comma before the closing bracket", text, len(before) - 1)
    elif error.lineno > line and _WHOLE_LINE.match(text, start):
        return f"line {line} is not valid JSON: it breaks off before its last bracket"
    return f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg.removesuffix(' at')}"


def _check_count(path: Path, samples: int) -> None:
    if samples > MAX_SAMPLES:
        raise BadInput(f"The dataset {path} is over the limit of {MAX_SAMPLES:,} samples. Give fewer.")


def _in_folder(folder: Path, spool: Spool) -> Iterator[Entry]:
    if (folder / "dataset_dict.json").is_file():
        splits = sorted(str(state.parent) for state in folder.glob("*/state.json"))
        if len(splits) != 1:
            raise BadInput(f"{folder} has {len(splits)} splits. Give the folder of one: {', '.join(splits)}")
        folder = Path(splits[0])
    if index := sorted(p for p in folder.glob("metadata.*") if p.suffix in (".csv", ".jsonl", ".parquet")):
        return _in_file(index[0], spool)
    if (folder / "state.json").is_file():  # the cache files of `datasets` may lie beside its shards
        return _in_tables(sorted(folder.glob("data-*.arrow")) or sorted(folder.glob("*.arrow")), spool)
    files = in_natural_order(
        path
        for path in folder.rglob("*")
        if not path.is_dir() and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    tables = [path for path in files if path.suffix.lower() in _TABLES]
    media = [path for path in files if IMAGE_FILE.search(path.name) or VIDEO_FILE.search(path.name)]
    if tables and media:
        raise BadInput(f"{folder} holds both a table and loose media. Give the table, {tables[0]}, or their folder.")
    if tables:
        return _in_tables(tables, spool)
    return (
        (f"item {number}", {"video" if VIDEO_FILE.search(path.name) else "image": path.absolute().as_uri()})
        for number, path in enumerate(media, 1)
    )


def _in_file(path: Path, spool: Spool) -> Iterator[Entry]:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _TABLES:
        return _in_tables([path], spool)
    if suffix in (".xlsx", ".xls", ".ods", ".zip", ".tar") or IMAGE_FILE.search(suffix) or VIDEO_FILE.search(suffix):
        raise BadInput(f"The dataset {path} cannot be a {suffix} file. {_FORMS}")
    text = text_of(path)
    is_json = suffix in (".json", ".jsonl") or re.match(r"\s*([{[]|\Z)", text)
    return _in_json(text, path.name) if is_json else _in_csv(text, path.name)


def _in_json(text: str, name: str) -> Iterator[Entry]:
    numbers = count(1)
    for place, value in json_values(text, name):
        if isinstance(value, dict) and isinstance(value.get("data"), list) and not any(map(is_known_field, value)):
            value = value["data"]  # as DocVQA wraps its samples
        if isinstance(value, list) and not any(isinstance(item, dict) and {"role", "from"} & {*item} for item in value):
            yield from ((f"item {next(numbers)}", item) for item in value)
        else:
            yield place, value


def _header(text: str, name: str) -> tuple[int, str]:
    """The number of the first row that names a known column, and the delimiter with which it names most."""
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
        known = {
            delimiter: sum(is_known_field(field_name(cell)) for cell in next(csv.reader([line], delimiter=delimiter)))
            for delimiter in ",;\t|"
        }
        if any(known.values()):
            return number, max(known, key=known.__getitem__)
    raise BadInput(f"The dataset {name} has no row that names its columns, such as image,question,answer. {_FORMS}")


def _in_csv(text: str, name: str) -> Iterator[Entry]:
    csv.field_size_limit(MAX_TEXT_BYTES)  # a cell may hold a data: URL
    skipped, delimiter = _header(text, name)
    rows = csv.reader(islice(io.StringIO(text), skipped, None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [field_name(cell) for cell in next(rows)]
        columns = [name or f"column_{number}" for number, name in enumerate(header, 1)]
        while (line := skipped + rows.line_num + 1) and (row := next(rows, None)) is not None:
            if any(cell.strip() for cell in row[len(header) :]):
                raise ValueError(f"it has more cells than the header. Quote each text that holds a {delimiter!r}")
            cells = [(column, cell.strip()) for column, cell in zip(columns, row, strict=False) if cell.strip()]
            if cells and [field_name(cell) for cell in row] != header:  # joined files repeat their header
                yield f"line {line}", unique(cells)
    except (csv.Error, ValueError) as error:
        raise BadInput(f"{name}, line {line} cannot be read as CSV: {error}.") from None


def _in_tables(paths: list[Path], spool: Spool) -> Iterator[Entry]:
    import pyarrow

    numbers = count(1)
    for path in paths:
        try:
            for batch in _batches(path):
                classes = _class_names(batch.schema.metadata or {})
                for start in range(batch.num_rows):  # one at a time, since a batch may hold a thousand pictures
                    (row,) = batch.slice(start, 1).to_pylist()
                    named = {key: names.get(row.get(key)) for key, names in classes.items()}
                    yield f"row {next(numbers)}", _spooled(row | named, spool)
        except (pyarrow.ArrowException, ValueError) as error:
            raise BadInput(f"The dataset {path} cannot be read as a table ({error}). Copy or save it again.") from None


def _batches(path: Path) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    with path.open("rb") as file:
        if path.suffix.lower() == ".parquet":
            table = parquet.ParquetFile(file, pre_buffer=False, buffer_size=2**20)
            _check_count(path, table.metadata.num_rows)
            yield from table.iter_batches(8, use_threads=False)
        elif file.peek(6).startswith(b"ARROW1"):
            whole = ipc.open_file(file)
            yield from map(whole.get_batch, range(whole.num_record_batches))
        else:
            yield from ipc.open_stream(file)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """`datasets` stores a class as its number."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    classes = {key: one for key, one in features.items() if isinstance(one, dict) and one.get("_type") == "ClassLabel"}
    return {key: dict(enumerate(one["names"])) for key, one in classes.items()}


def _spooled(value: Any, spool: Spool) -> Any:
    if isinstance(value, dict):
        return {key: _spooled(item, spool) for key, item in value.items()}
    if isinstance(value, list):
        return [_spooled(item, spool) for item in value]
    return spool.keep(value) if isinstance(value, bytes) else value
