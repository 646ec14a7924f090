"""Every parameter of the notebooks and the command line, checked before any work starts."""

import contextlib
import json
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.probes.limits import MAX_GIVEN_FRAMES, MAX_NEW_TOKENS
from enabler_utils.probes.sources import as_path
from enabler_utils.runners.kinds import KINDS
from enabler_utils.runners.properties import parse_properties
from enabler_utils.runners.tensor_rules import has_tensor_rules
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.acceptance import Entry

MAX_PROBES = 1000
MAX_PROMPT_CHARACTERS = 1_000_000
if TYPE_CHECKING:
    RunnerName = str
else:
    RunnerName = Literal["auto", *KINDS]


def is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("", "none", "null", "~"))


def as_list(value: Any) -> Any:
    """A command line gives a list as JSON with texts in it, or a single item as it is."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            if all(isinstance(item, str) for item in json.loads(value)):  # [10, 20, 300, 400] is a box in a prompt
                return json.loads(value)
    return [] if value in (None, "") else value if isinstance(value, list | tuple | dict) else [value]


def _as_mapping(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return json.loads(value)
    return value or {}


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _as_name(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("it was read as a number, which drops zeros: quote it, or give it to papermill with -r")
    return "" if is_unset(value) else _as_text(value)


def _with_folders_opened(places: list[Path]) -> list[Path]:
    if all(place.is_file() for place in places):
        return places
    from enabler_utils.probes.images import pictures_in  # with NumPy and Pillow

    if len(found := [path for place in places for path in pictures_in(place)]) > MAX_PROBES:
        raise BadInput(f"The parameter images names {len(found)} images, over the limit of {MAX_PROBES}. Give fewer.")
    return found


_Name = Annotated[str, StringConstraints(strip_whitespace=True), BeforeValidator(_as_name)]
_Text = Annotated[str, BeforeValidator(_as_text)]
_Path = Annotated[Path, BeforeValidator(as_path)]
_OptionalPath = Annotated[Path | None, BeforeValidator(lambda value: None if is_unset(value) else as_path(value))]
_Prompt = Annotated[str, Field(max_length=MAX_PROMPT_CHARACTERS)]
_Prompts = Annotated[list[_Prompt], BeforeValidator(as_list), Field(max_length=MAX_PROBES)]
_Paths = Annotated[list[_Path], BeforeValidator(as_list), Field(max_length=MAX_PROBES)]
_Number = BeforeValidator(_not_a_flag)
_Share = Annotated[float, _Number, Field(ge=0, lt=1)]
_Unset = BeforeValidator(lambda value: None if is_unset(value) else value)


class Parameters(BaseModel):
    """docs/parameters.md describes each."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, validate_default=True, protected_namespaces=())

    model_id: Annotated[_Text, Field(min_length=1)]
    revision: _Name = ""
    subfolder: _Name = ""
    output_dir: _Path = Path("outputs")
    task: Literal["image-text-to-text"] = "image-text-to-text"
    weight_format: Literal["fp32", "fp16", "int8", "int4", "original"] = "fp32"
    trust_remote_code: bool = False
    side_environment: bool = True
    twin: bool = False
    ignore_gates: bool = False
    analysis_file: _OptionalPath = None

    reference: RunnerName = "auto"
    candidate: RunnerName = "auto"
    candidate_model: _OptionalPath = None
    family_file: _OptionalPath = None
    genai_build: _OptionalPath = None
    device: Annotated[str, Field(pattern=r"^[A-Za-z][\w.:,()-]*$")] = "CPU"
    ov_config: Annotated[dict[str, Any], BeforeValidator(lambda v: {} if is_unset(v) else parse_properties(v))] = {}
    both_back_ends: bool = False
    probe_timeout: Annotated[float, _Number, Field(gt=0, allow_inf_nan=False)] = 1800

    text_prompts: _Prompts = []
    images: Annotated[_Paths, AfterValidator(_with_folders_opened)] = []
    image_prompts: _Prompts = []
    videos: _Paths = []
    max_video_frames: Annotated[int, _Number, Field(ge=0, le=MAX_GIVEN_FRAMES)] = 0
    system_prompt: _Prompt = ""
    conversation: _OptionalPath = None
    tolerance: Annotated[Annotated[float, Field(gt=0, lt=1)] | None, _Number, _Unset] = None
    max_new_tokens: Annotated[int, _Number, Field(ge=1, le=MAX_NEW_TOKENS)] = 24
    probes: Literal["quick", "full"] = "quick"
    full_suite_on: Literal["twin", "model"] = "twin"
    accepted_differences: Annotated[dict[str, Entry], BeforeValidator(_as_mapping)] = {}
    deployment_defaults: bool = False

    genai_checkout: _OptionalPath = None
    port: Literal["auto", "scaffold", "full"] = "auto"
    apply_patch: bool = False
    build_command: str = ""
    tiny_model_id: str = ""
    require_hosted_tiny_model: bool = False

    dataset: _OptionalPath = None
    sample: Annotated[Annotated[int, Field(ge=1)] | None, _Number, _Unset] = None
    max_kl_divergence: Annotated[float, _Number, Field(gt=0, allow_inf_nan=False)] = 0.05
    min_top1_agreement: _Share = 0.9
    min_semantic_score: _Share = 0.8
    max_flagged_share: _Share = 0
    max_score_drop: _Share = 0.02
    min_samples: Annotated[int, _Number, Field(ge=2)] = 5
    explain_loss: bool = False
    try_remedy: bool = False

    @property
    def chosen(self) -> list[str]:
        """Those that do not have their default. A notebook sets all of them."""
        return [name for name, value in self if value != Parameters.model_fields[name].default]

    @property
    def moves_candidate(self) -> bool:
        """Whether the candidate runs otherwise than a reference does."""
        return self.device.upper() != "CPU" or bool(self.ov_config)


_OF_THE_GATE = (
    "min_semantic_score",
    "max_flagged_share",
    "max_score_drop",
    "min_samples",
    "explain_loss",
    "try_remedy",
)
EVALUATION = ("dataset", "sample", *_OF_THE_GATE)  # no step reads these
_OF_THE_STEPS = (
    *("ignore_gates", "analysis_file", "port", "apply_patch", "build_command", "tiny_model_id"),
    "require_hosted_tiny_model",
)
_OF_PROBES = ("text_prompts", "images", "videos", "conversation", "probes", "full_suite_on", "both_back_ends")
_UNREAD_BY = {
    "run": EVALUATION,
    "compare": (*_OF_THE_STEPS, *_OF_THE_GATE),
    "evaluate": (*_OF_THE_STEPS, *_OF_PROBES, "deployment_defaults", "sample"),
}
NOT_FOR_A_TRY = (*_OF_THE_STEPS, *_OF_THE_GATE, *_OF_PROBES, "image_prompts", "dataset", "deployment_defaults")
PROMPTS = ("text_prompts", "image_prompts")
PATH_LISTS = ("images", "videos")
LISTS = (*PROMPTS, *PATH_LISTS)
PATHS = (
    "output_dir",
    "analysis_file",
    "candidate_model",
    "family_file",
    "genai_build",
    "genai_checkout",
    "conversation",
    "dataset",
    *PATH_LISTS,
)
_ALIASES = {"model": "model_id", "prompts": "image_prompts", "prompt": "image_prompts", "system": "system_prompt"}


def check_names(names: Any, where: str = "") -> None:
    for name in names:
        if name not in Parameters.model_fields:
            nearest = suggestion(_ALIASES.get(name, str(name).lower()), Parameters.model_fields)
            raise BadInput(f"Unknown parameter {name!r}{where}. {nearest}")


def refuse_unread(parameters: Parameters, command: str) -> None:
    """Each parameter acts or is refused."""
    chosen = parameters.chosen
    if unread := [name for name in chosen if name in _UNREAD_BY[command]]:
        readers = " or ".join(other for other, names in _UNREAD_BY.items() if unread[0] not in names)
        raise BadInput(f"{command} does not read {', '.join(unread)}. Drop that, or use enabler {readers}.")
    if "full_suite_on" in chosen and parameters.probes != "full":
        raise BadInput("full_suite_on is for the full suite. Set probes to full, or drop it.")
    if command == "evaluate" and "weight_format" in chosen and parameters.candidate_model:
        raise BadInput("weight_format is for our own export, whose place candidate_model takes. Drop one of them.")
    kind = KINDS.get(parameters.candidate)
    if parameters.both_back_ends and kind and kind.other_back_end in (None, parameters.reference):
        raise BadInput(
            f"{kind.name} has no other back end to hold against {parameters.reference}. Drop both_back_ends."
        )


def parse_parameters(values: Mapping[str, Any]) -> Parameters:
    """Raises one `BadInput` that names the parameter, its value and the fix."""
    check_names(values)
    if is_unset(values.get("model_id")):
        raise BadInput("No model was given. Set model_id to a Hub id, a checkpoint folder or an exported IR folder.")
    try:
        parameters = Parameters(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise BadInput(_explain(error.errors()[0])) from None
    _check_together(parameters)
    return parameters


def _explain(error: Any) -> str:
    (name, *entry), shown = error["loc"], reprlib.Repr()
    shown.maxstring, shown.maxlevel = 200, 2
    place = f"{name}[{entry[0]!r}]" if entry else name
    if name == "accepted_differences" and entry[1:2] in (["entry"], ["list"]):
        form = f"{{stage: STAGE, cause: CAUSE, reason: TEXT}}, where STAGE is one of {', '.join(Stage)}"
        return f"The parameter {place} has no valid {entry[-1]!r}. Write {form}."
    start = f"The parameter {place} cannot be {'empty' if error['input'] is None else shown.repr(error['input'])}"
    if error["type"] == "literal_error":
        choices = get_args(Parameters.model_fields[name].annotation)
        return f"{start}. {suggestion(shown.repr(error['input']).lower(), choices)}"
    hints = {
        "bool_parsing": "it must be true or false",
        "string_pattern_mismatch": "give a device such as CPU or GPU.1" if name == "device" else "give a reason",
        "string_type": "it must be text; in YAML, quote a text that holds a colon or a bracket",
    }
    reason = hints.get(error["type"], error["msg"].removeprefix("Value error, "))
    return f"{start}: {reason[0].lower()}{reason[1:]}."


def _check_together(parameters: Parameters) -> None:
    for name in ("analysis_file", "family_file", "conversation", "dataset"):
        if (path := getattr(parameters, name)) and not (path.exists() if name == "dataset" else path.is_file()):
            raise BadInput(f"The parameter {name} names {path}, which is not a file.")
    for name in ("candidate_model", "genai_checkout"):
        if (path := getattr(parameters, name)) and not path.is_dir():
            raise BadInput(f"The parameter {name} names {path}, which is not a folder.")
    if parameters.genai_build and not parameters.build_command and not parameters.genai_build.exists():
        raise BadInput(
            f"genai_build names {parameters.genai_build}, which does not exist. Build it, or set build_command."
        )
    if not parameters.genai_checkout and (parameters.apply_patch or parameters.build_command):
        raise BadInput("apply_patch and build_command work in a checkout of openvino.genai. Set genai_checkout too.")
    candidate, reference = KINDS.get(parameters.candidate), KINDS.get(parameters.reference)
    if (
        parameters.family_file
        and candidate
        and candidate.uses_genai_build
        and not (reference and reference.uses_family_file)
        and not (parameters.genai_checkout or has_tensor_rules(parameters.family_file))
    ):
        raise BadInput(
            f"family_file is for the prototype, and the candidate is {parameters.candidate}. Drop one of them."
        )
    if parameters.moves_candidate and candidate and not candidate.runs_ir:
        raise BadInput(
            f"device and ov_config are for a candidate on OpenVINO, and {candidate.name} runs in PyTorch on the CPU. "
            "Drop them, or choose another candidate."
        )
    if parameters.twin and parameters.candidate_model:
        raise BadInput("candidate_model is an export of the real model, which its twin cannot match. Drop one of them.")
    if min(counts := (len(parameters.images), len(parameters.image_prompts))) > 1 and counts[0] != counts[1]:
        raise BadInput(
            "images has {} entries and image_prompts has {}. Give as many of each, or only one of either.".format(
                *counts
            )
        )
