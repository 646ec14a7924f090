"""An analysis as Markdown."""

from enabler_utils.models.declarations import Port, weight_format_of
from enabler_utils.models.environment import transformers_window
from enabler_utils.models.export import export_warnings
from enabler_utils.port.analysis.inspection import Analysis
from enabler_utils.port.analysis.markdown import bullets, code, codes, quoted, table, text

# By a word of the part's name; the first that fits.
_ROLES = {
    "language": "Predicts the next token from merged embeddings",
    "per_layer": "Looks up a further embedding of each token for each layer",
    "text_embeddings": "Looks up the embedding of each token id",
    "audio": "Encodes audio",
    "merger": "Runs the vision blocks and merges neighbouring patches",
    "pos": "Looks up the position embeddings of patches",
    "resampler": "Reduces image features to fewer rows",
    "project": "Projects image features to the language model's width",
    "vision": "Encodes pixels",
}
_NOT_INSPECTED = "Not inspected; see the notes."


def describe(analysis: Analysis) -> str:
    sections = {
        "Identity": _identity(analysis),
        "OpenVINO IR": _sub_models(analysis),
        "Transformers": "\n\n".join(f"### {title}\n\n{body}" for title, body in _transformers(analysis).items()),
        "Optimum-intel": _optimum(analysis),
        "Notes": bullets([*analysis.notes, *export_warnings(analysis.ir.folder)]),
    }
    body = "\n\n".join(f"## {title}\n\n{content}" for title, content in sections.items())
    return f"# Analysis of {text(analysis.source.name)}\n\n{body}\n"


def _identity(analysis: Analysis) -> str:
    parameters, window = analysis.model.get("parameters"), str(transformers_window(analysis.model_type))
    rows = {
        "Model": f"{code(analysis.source.given)} ({'IR folder' if analysis.source.kind == 'ir' else 'checkpoint'})",
        "Model type": code(analysis.model_type),
        "Architecture": code(analysis.model.get("class", "not inspected")),
        "Parameters": f"{parameters:,}" if parameters else "not inspected",
        "Weights in the IR": code(weight_format_of(analysis.ir)),
        "transformers versions that fit": code(window or "any that has the family"),
        "Libraries": ", ".join(text(f"{name} {version}") for name, version in analysis.versions.items()),
    }
    return table(["Property", "Value"], rows.items())


def _sub_models(analysis: Analysis) -> str:
    rows = [
        [
            code(sub_model.path.name),
            next((role for word, role in _ROLES.items() if word in part), "Unknown")
            + (", and keeps its key-value cache as state" if sub_model.stateful else ""),
            codes(map(_port, sub_model.inputs)),
            codes(map(_port, sub_model.outputs)),
            f"{sub_model.weight_format}, {sum(sub_model.constant_bytes.values()) / 1e6:,.1f} MB",
        ]
        for part, sub_model in analysis.sub_models.items()
    ]
    return table(["File", "Role", "Inputs (-1 is dynamic)", "Outputs", "Weights"], rows)


def _port(port: Port) -> str:
    return f"{port.name}: {port.dtype} {list(port.shape)}"


def _transformers(analysis: Analysis) -> dict[str, str]:
    model, processor = analysis.model, analysis.processor
    signatures = [[code(name), codes(parameters)] for name, parameters in model.get("signatures", {}).items()]
    layers = {**model.get("layers", {}), **model.get("layer_types", {})}
    return {
        "Forward signatures": table(["Method", "Parameters"], signatures) if model else _NOT_INSPECTED,
        "Layers": ", ".join(f"{count} x {code(name)}" for name, count in layers.items()) or _NOT_INSPECTED,
        "Preprocessing": _preprocessing(analysis) if processor else _NOT_INSPECTED,
        "Special tokens": _special_tokens(analysis) if processor else _NOT_INSPECTED,
        "Position scheme": _positions(analysis),
    }


def _preprocessing(analysis: Analysis) -> str:
    processor = analysis.processor
    samples = [
        [
            " x ".join(map(str, sample["size"])),
            codes(f"{name} {shape}" for name, shape in sample["shapes"].items()),
            str(sample["placeholders"]),
        ]
        for sample in processor["samples"]
    ]
    settings = [[code(key), code(value)] for key, value in processor["settings"].items() if value is not None]
    return "\n\n".join(
        [
            f"{code(processor['class'])} with {code(processor['image_processor'])} makes "
            f"{analysis.preprocessing or 'these tensors'}:",
            table(["Image (width x height)", "Tensors", "Placeholders"], samples),
            table(["Setting", "Value"], settings),
        ]
    )


def _special_tokens(analysis: Analysis) -> str:
    processor, names = analysis.processor, {index: token for token, index in analysis.ir.added_tokens.items()}
    uses = {
        "chat": processor["chat_tokens"].items(),
        "image": processor["image_tokens"].items(),
        "stop": [(names.get(index, "not an added token"), index) for index in analysis.ir.stop_ids],
    }
    rows = [[use, code(token), text(index)] for use, tokens in uses.items() for token, index in tokens]
    heading = f"The prompt for the first image above, as {code(processor['tokenizer'])} decodes it:"
    blocks = [table(["Use", "Token", "Id"], rows), heading, quoted(processor["prompt"])]
    return "\n\n".join([*blocks, *map(text, analysis.prompt_warnings)])


def _positions(analysis: Analysis) -> str:
    schemes = {0: "The language model takes no positions.", 1: "Each token has one position."}
    several = "Each token has a position on several axes, which for an image follow its grid."
    sentences = [schemes.get(analysis.position_axes, several)]
    sentences += [f"{key} is {value}." for key, value in analysis.model.get("rope", {}).items()]
    if "sliding_attention" in analysis.model.get("layer_types", {}):
        sentences.append(f"Sliding layers see the last {analysis.model['sliding_window']} tokens.")
    if "chunked_attention" in analysis.model.get("layer_types", {}):
        sentences.append(f"Chunked layers see only their own chunk of {analysis.model['attention_chunk_size']} tokens.")
    return bullets(sentences)


def _optimum(analysis: Analysis) -> str:
    optimum = analysis.optimum
    if not optimum:
        return f"No class of optimum-intel was found that runs {code(analysis.model_type)}."
    rows = [
        [code(sub_model.path.name), code(part), code(optimum["parts"].get(part, "not used"))]
        for part, sub_model in analysis.sub_models.items()
    ]
    summary = f"{code(optimum['class'])} runs the model. The logic to port is in {codes(optimum['methods'])}."
    return f"{summary}\n\n{table(['File', 'Part', 'Run by'], rows)}"
