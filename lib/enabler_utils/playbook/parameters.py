"""Every parameter of the notebooks and the command line, checked before any work starts."""

import contextlib
import json
import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.playbook.serving.options import check_serving
from enabler_utils.probes.limits import MAX_GIVEN_FRAMES, MAX_NEW_TOKENS
from enabler_utils.probes.sources import as_path
from enabler_utils.runners.kinds import KINDS, SERVER
from enabler_utils.runners.properties import parse_properties
from enabler_utils.runners.serving_input import checked_adapter, checked_address, is_address, parse_scheduler
from enabler_utils.runners.tensor_rules import has_tensor_rules
from enabler_utils.runners.traces.turn import Stage
from enabler_utils.verdict.acceptance import Entry

MAX_PROBES = 1000
MAX_PROMPT_CHARACTERS = 1_000_000
_RUNNERS = ("auto", *(name for name, kind in KINDS.items() if not kind.remote))
if TYPE_CHECKING:
    RunnerName = str
else:
    RunnerName = Literal[*_RUNNERS]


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


def _as_candidate(given: str) -> str:
    if is_address(given := given.strip()):
        return checked_address(given)
    if given not in _RUNNERS:
        if given == SERVER.name or ":" in given or "/" in given:  # which may hold a key
            raise BadInput("The parameter candidate names no runner. Give a server as http://HOST:PORT/v1.")
        raise BadInput(f"The parameter candidate cannot be {given!r:.200}. {suggestion(given.lower(), _RUNNERS)}")
    return given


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
    """`make docs` writes docs/parameters.md from the text below each."""

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        validate_default=True,
        protected_namespaces=(),
        use_attribute_docstrings=True,
    )

    model_id: Annotated[_Text, Field(min_length=1)]
    """A Hub id, a checkpoint folder, an IR folder, or a tiny random model such as `example:qwen2_vl`."""
    revision: _Name = ""
    """A branch, tag or commit of a Hub model."""
    subfolder: _Name = ""
    """The folder inside the model that holds `config.json`, such as `openvino/int4`."""
    output_dir: _Path = Path("outputs")
    """Results go to `<output_dir>/<model_type>/<model name>/`. `export`, `twin` and `new-family` put logs there."""
    task: Literal["image-text-to-text"] = "image-text-to-text"
    """The only task so far."""
    weight_format: Literal["fp32", "fp16", "int8", "int4", "original"] = "fp32"
    """For the export: `fp32`, `fp16`, `int8`, `int4`, or `original` for the checkpoint's number type."""
    exporter: Literal["auto", "enabler"] = "auto"
    """`auto` is optimum-intel where it has the model type, and else our own exporter. `enabler` forces ours."""
    trust_remote_code: bool = False
    """Run the Python code that the model brings."""
    side_environment: bool = True
    """Fetch another transformers version when the family needs one."""
    twin: bool = False
    """Run on a tiny copy with random weights."""
    ignore_gates: bool = False
    """Run a step although an earlier one failed. Every report says so."""
    analysis_file: _OptionalPath = None
    """Your own `analysis.md`. It is copied, and gains only the design section."""

    reference: RunnerName = "auto"
    """The runner that you trust. `auto` is `optimum`, or `transformers` where optimum-intel cannot run the model."""
    candidate: Annotated[str, AfterValidator(_as_candidate)] = "auto"
    """The runner under test, or `http://HOST:PORT/v1`. `auto` is `genai` if it loads the model, else `prototype`."""
    candidate_model: _OptionalPath = None
    """Another export of the model for the candidate, such as an int4 one."""
    family_file: _OptionalPath = None
    """Your own family for the prototype. Unless a build is named, it makes `prototype` the candidate."""
    genai_build: _OptionalPath = None
    """The folder that holds your `openvino_genai/`, or an interpreter that has it, with NumPy and OpenVINO."""
    device: Annotated[str, Field(pattern=r"^[A-Za-z][\w.:,()-]*$")] = "CPU"
    """For the candidate. The reference always runs on the CPU."""
    ov_config: Annotated[dict[str, Any], BeforeValidator(lambda v: {} if is_unset(v) else parse_properties(v))] = {}
    """OpenVINO properties for the candidate, such as `{"KV_CACHE_PRECISION": "u8"}`."""
    scheduler_config: Annotated[
        dict[str, Any] | None, BeforeValidator(lambda v: None if is_unset(v) else parse_scheduler(v))
    ] = None
    """Fields of GenAI's `SchedulerConfig` for the candidate, such as `{"max_num_batched_tokens": 256}`."""
    adapter: Annotated[_OptionalPath, AfterValidator(lambda path: path and checked_adapter(path))] = None
    """A PEFT LoRA folder. The reference applies it by PEFT, and GenAI at run time."""
    adapter_alpha: Annotated[Annotated[float, Field(allow_inf_nan=False)] | None, _Number, _Unset] = None
    """The scale that GenAI gives the adapter. Its own default is 1, where PEFT takes `lora_alpha / r`."""
    served_model: _Name = ""
    """The model's name on a server. By default, the only one that the server lists, or else `model_id`."""
    conditions: Annotated[list[str], BeforeValidator(as_list)] = []
    """For `compare`: conditions of serving to run on the model itself, such as `chunked-prefill`, or `all`."""
    both_back_ends: bool = False
    """Run the candidate with and without paged attention."""
    probe_timeout: Annotated[float, _Number, Field(gt=0, allow_inf_nan=False)] = 1800
    """Seconds for one probe, loading included, before its runner counts as hung."""

    text_prompts: _Prompts = []
    """Prompts without media. In step 2, built-in ones fill the list up to three."""
    images: Annotated[_Paths, AfterValidator(_with_folders_opened)] = []
    """Files, folders, or globs such as `photos/**/*.jpg`. Step 3 defaults to a photograph and a test card."""
    image_prompts: _Prompts = []
    """One for each image, or one for all, or several for one image. In step 3, built-in ones fill up to three."""
    videos: _Paths = []
    """Video files, animations or folders of frames. In step 3, each is one more probe."""
    max_video_frames: Annotated[int, _Number, Field(ge=0, le=MAX_GIVEN_FRAMES)] = 0
    """The most frames of one video that the runners get, up to 768. 0 means 32, or fewer for large frames."""
    system_prompt: _Prompt = ""
    """A system message for your probes or samples. The full suite has its own."""
    conversation: _OptionalPath = None
    """A JSON file of OpenAI-style messages. In step 3, it is one more probe."""
    tolerance: Annotated[Annotated[float, Field(gt=0, lt=1)] | None, _Number, _Unset] = None
    """The largest relative error of a row of floats, in place of both 1e-4 and the measured noise."""
    max_new_tokens: Annotated[int, _Number, Field(ge=1, le=MAX_NEW_TOKENS)] = 24
    """The length of each answer."""
    probes: Literal["quick", "full"] = "quick"
    """`full` adds the full suite and the size sweep."""
    full_suite_on: Literal["twin", "model"] = "twin"
    """`model` runs the full suite on the real weights, and not on the twin."""
    accepted_differences: Annotated[dict[str, Entry], BeforeValidator(_as_mapping)] = {}
    """The `stage`, `cause` and your `reason` for each difference that you accept, by probe name or glob."""
    deployment_defaults: bool = False
    """Also measure the effect of each of the device's default settings. The verdict stays."""
    repair: _OptionalPath = None
    """A new folder, where `compare` writes a corrected copy of the candidate's folder. The verdict stays."""

    genai_checkout: _OptionalPath = None
    """Your git checkout of openvino.genai. With it, the steps run a GenAI candidate on both back ends."""
    port: Literal["auto", "scaffold", "full"] = "auto"
    """`scaffold`, `full`, or `auto`, which is `full` where a family can be had."""
    apply_patch: bool = False
    """Change the checkout. Otherwise the patches are only written."""
    build_command: str = ""
    """A shell command that builds GenAI, run in the checkout."""
    tiny_model_id: str = ""
    """A hosted tiny model for step 4, in place of a local twin."""
    require_hosted_tiny_model: bool = False
    """Block step 4 unless that hosted model is verified."""

    dataset: _OptionalPath = None
    """A file or folder of samples. `evaluate` defaults to a small built-in one."""
    sample: Annotated[Annotated[int, Field(ge=1)] | None, _Number, _Unset] = None
    """For `compare`: which sample of the dataset, counted from 1."""
    max_kl_divergence: Annotated[float, _Number, Field(gt=0, allow_inf_nan=False)] = 0.05
    """The largest mean KL divergence from the reference, in nats for each token. It also bounds `close`."""
    min_top1_agreement: _Share = 0.9
    """The least share of steps at which both sides rank the same token first. It also bounds `close`."""
    min_semantic_score: _Share = 0.8
    """The least mean likeness in meaning of the two free answers. 0 leaves the score out."""
    max_flagged_share: _Share = 0
    """The largest share of samples on which the candidate alone loops or gives an empty answer."""
    max_score_drop: _Share = 0.02
    """How far the candidate's score on your own labels may fall below the reference's."""
    min_samples: Annotated[int, _Number, Field(ge=2)] = 5
    """With fewer different samples, nothing is accepted."""
    explain_loss: bool = False
    """Split the loss among sub-models, runtime settings and layers."""
    try_remedy: bool = False
    """Also compress again with the worst layers kept wider, and measure that export."""

    @property
    def chosen(self) -> list[str]:
        """Those that do not have their default. A notebook sets all of them."""
        return [name for name, value in self if value != Parameters.model_fields[name].default]

    @property
    def given_output_dir(self) -> Path | None:
        """For a command that has no workspace, and leaves nothing in the working folder unless it is told to."""
        return self.output_dir.absolute() if "output_dir" in self.model_fields_set else None

    def chosen_but(self, names: Collection[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.chosen if name not in names}

    @property
    def candidate_name(self) -> str:
        return SERVER.name if is_address(self.candidate) else self.candidate

    @property
    def needs_genai(self) -> bool:
        return self.scheduler_config is not None or self.adapter is not None

    @property
    def moves_candidate(self) -> bool:
        """Whether the candidate runs otherwise than a reference does."""
        return self.device.upper() != "CPU" or bool(self.ov_config)


EXPLAINING = ("explain_loss", "try_remedy")
OF_THE_GATE = ("min_semantic_score", "max_flagged_share", "max_score_drop", "min_samples", *EXPLAINING)
EVALUATION = ("dataset", "sample", "repair", *OF_THE_GATE)  # no step reads these
_BUILDING = ("apply_patch", "build_command")
ONLY_FOR_STEPS = ("ignore_gates", "analysis_file", "port", "tiny_model_id", "require_hosted_tiny_model")
_OF_THE_STEPS = (*ONLY_FOR_STEPS, *_BUILDING)
_OF_PROBES = ("text_prompts", "images", "videos", "conversation", "probes", "full_suite_on", "both_back_ends")
_OF_SERVING = ("adapter", "adapter_alpha", "served_model")
_UNREAD_BY = {
    "run": (*EVALUATION, *_OF_SERVING, "conditions"),
    "compare": (*ONLY_FOR_STEPS, *OF_THE_GATE),
    "evaluate": (*_OF_THE_STEPS, *_OF_PROBES, "deployment_defaults", "sample", "repair", "conditions"),
}
_OF_THE_SOURCE = ("revision", "subfolder", "trust_remote_code", "side_environment", "output_dir")
_OF_THE_EXPORT = (*_OF_THE_SOURCE, "task", "weight_format", "exporter")
_READ_BY = {
    "twin": _OF_THE_SOURCE,
    "export": _OF_THE_EXPORT,
    "new-family": (*_OF_THE_EXPORT, "reference", "genai_build", "device", "ov_config", "probe_timeout", "tolerance"),
}
NOT_FOR_A_TRY = {*_OF_THE_STEPS, *_OF_PROBES, *EVALUATION, "image_prompts", "deployment_defaults"} - {"both_back_ends"}
PROMPTS = ("text_prompts", "image_prompts")
PATH_LISTS = ("images", "videos")
LISTS = (*PROMPTS, *PATH_LISTS, "conditions")
PATHS = (*PATH_LISTS, *(name for name, one in Parameters.model_fields.items() if one.annotation in (Path, Path | None)))
_ALIASES = {"model": "model_id", "prompts": "image_prompts", "prompt": "image_prompts", "system": "system_prompt"}


def check_names(names: Any, where: str = "") -> None:
    for name in names:
        if name not in Parameters.model_fields:
            nearest = suggestion(_ALIASES.get(name, str(name).lower()), Parameters.model_fields)
            raise BadInput(f"Unknown parameter {name!r}{where}. {nearest}")


def refuse_unread(parameters: Parameters, command: str) -> None:
    """Each parameter acts or is refused."""
    if read := _READ_BY.get(command):
        if unread := sorted(parameters.model_fields_set - {"model_id", *read}):
            raise BadInput(f"{command} does not read {', '.join(unread)}. It reads {', '.join(read)}.")
        return
    chosen = parameters.chosen
    if unread := [name for name in chosen if name in _UNREAD_BY[command]]:
        readers = " or ".join(other for other, names in _UNREAD_BY.items() if unread[0] not in names)
        raise BadInput(f"{command} does not read {', '.join(unread)}. Drop that, or use enabler {readers}.")
    if command == "run" and is_address(parameters.candidate):
        raise BadInput("The steps check a port, and not a server. Use enabler compare or evaluate, or name a dataset.")
    if "full_suite_on" in chosen and parameters.probes != "full":
        raise BadInput("full_suite_on is for the full suite. Set probes to full, or drop it.")
    kind, reference = KINDS.get(parameters.candidate), KINDS.get(parameters.reference)
    runs_no_export = parameters.adapter or (reference and not reference.runs_ir)
    is_rounded = parameters.weight_format not in ("fp32", "original")  # a whole one may still serve the analysis
    is_unused = "weight_format" in chosen if command == "evaluate" else is_rounded and runs_no_export
    if is_unused and parameters.candidate_model:
        raise BadInput("weight_format is for our own export, whose place candidate_model takes. Drop one of them.")
    runs_no_build = kind and not any(side and side.uses_genai_build for side in (kind, reference))
    if parameters.genai_build and runs_no_build and not parameters.genai_checkout:  # whose steps check the build
        raise BadInput(f"{parameters.candidate} does not run genai_build. Drop that, or make genai the candidate.")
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
    if name == "accepted_differences" and entry[1:2] in (["entry"], ["list"], ["cases"]):
        form = f"{{stage: STAGE, cause: CAUSE, reason: TEXT}}, where STAGE is one of {', '.join(Stage)}"
        form = '{only: ["70x350", "1x*"], reason: TEXT}, with each in quotes' if entry[1] == "cases" else form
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
    check_serving(parameters)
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
    is_unused = candidate and not any(side and side.uses_family_file for side in (candidate, reference))
    if (file := parameters.family_file) and is_unused and not (parameters.genai_checkout or has_tensor_rules(file)):
        raise BadInput(f"family_file is for the prototype, and the candidate is {parameters.candidate}. Drop one.")
    if parameters.moves_candidate and candidate and not candidate.runs_ir:
        raise BadInput(
            f"device and ov_config are for a candidate on OpenVINO, and {candidate.name} runs in PyTorch on the CPU. "
            "Drop them, or choose another candidate."
        )
    if parameters.twin and parameters.repair:
        raise BadInput("repair corrects the folder of the real model, which a twin leaves aside. Drop one of them.")
    if parameters.twin and parameters.candidate_model:
        raise BadInput("candidate_model is an export of the real model, which its twin cannot match. Drop one of them.")
    images, prompts = len(parameters.images), len(parameters.image_prompts)
    if min(images, prompts) > 1 and images != prompts:
        raise BadInput(f"There are {images} images and {prompts} image_prompts. Give as many of each, or only one.")
