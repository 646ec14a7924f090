"""The `enabler` command. Each subcommand imports what it needs, so that help and errors are instant."""

import contextlib
import errno
import io
import json
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from enabler_utils.errors import BadInput, Blocked, EnablerError

if TYPE_CHECKING:
    from enabler_utils.playbook.parameters import Parameters

_EXIT_STATUS = {"match": 0, "close": 0, "accepted": 0, "diverged": 1, "rejected": 1, "blocked": 3}
_PATH = click.Path(path_type=Path)
_parameter_option = click.option(
    "-p",
    "pairs",
    type=(str, str),
    multiple=True,
    metavar="NAME VALUE",
    help="Set a parameter. Repeat to add to a list.",
)
_adapter_option = click.option("--adapter", type=_PATH, metavar="DIR", help="A PEFT LoRA folder, applied at run time.")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else.")
_output_option = click.option("--output-dir", type=_PATH, help="Where results go.  [default: outputs]")
_logs_option = click.option("--output-dir", type=_PATH, help="Where logs go.")


def _gather(file: Path | None, pairs: tuple[tuple[str, str], ...], **options: Any) -> dict[str, Any]:
    """Options win over -p, and -p wins over the file."""
    from enabler_utils.playbook.parameter_file import read_parameter_file
    from enabler_utils.playbook.parameters import LISTS, as_list, check_names

    given: dict[str, Any] = {}
    for name, value in pairs:
        given[name] = [*given.get(name, []), *as_list(value)] if name in LISTS else value
    check_names(given)
    stored = read_parameter_file(file) if file else {}
    return stored | given | {name: value for name, value in options.items() if value not in (None, ())}


def _parameters(file: Path | None, pairs: tuple[tuple[str, str], ...], **options: Any) -> "Parameters":
    from enabler_utils.playbook.parameters import parse_parameters

    return parse_parameters(_gather(file, pairs, **options))


def _checked(model: str, pairs: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The parameters of a command with --json, which are also left for the object that an error prints."""
    values = _gather(None, pairs, **options)
    click.get_current_context().ensure_object(dict).update(values)
    _parameters(None, (), **values | {"model_id": model})
    return values


def _parse_steps(text: str) -> list[int]:
    steps: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([1-5])(?:-([1-5]))?\s*", part)
        if not match or (match[2] or "5") < match[1]:
            raise BadInput(f"--steps cannot be {text!r}. Give steps from 1 to 5, such as 3, 1-3 or 2,4.")
        steps |= set(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(steps)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="vlm-enabler")
def enabler() -> None:
    """Take a vision-language model to OpenVINO GenAI, and find where two implementations diverge.

    MODEL is a Hub id, a checkpoint folder or an exported IR folder.
    Exit status: 0 match, close or accepted, 1 diverged, rejected or a failed step, 2 bad input, 3 blocked.
    """


@enabler.command()
@click.argument("model", required=False)
@click.option("--params", "file", type=_PATH, help="A YAML or JSON file of parameters.")
@_parameter_option
@click.option("--steps", default="1-5", show_default=True, help="Such as 3, 1-3 or 2,4.")
@_output_option
def run(model: str | None, file: Path | None, pairs: Any, steps: str, output_dir: Path | None) -> None:
    """Run the playbook's notebooks and write their reports."""
    numbers, parameters = _parse_steps(steps), _parameters(file, pairs, model_id=model, output_dir=output_dir)
    from enabler_utils.playbook.gates import open_session, run_steps

    session = open_session(parameters)
    overview = run_steps(session, numbers)
    click.echo(f"{overview['status']}: {overview['reason']}\nReport: {session.folder / 'index.html'}")


@enabler.command()
@click.argument("model")
@click.option("--reference", metavar="RUNNER", help="[default: optimum, or transformers where that cannot run]")
@click.option("--candidate", metavar="RUNNER", help="[default: genai where it loads the model, else prototype]")
@_adapter_option
@click.option("--candidate-model", type=_PATH, metavar="DIR", help="Another export of the model, for the candidate.")
@click.option("--ov-config", metavar="JSON", help="OpenVINO properties for the candidate.")
@click.option("--image", "images", multiple=True, metavar="FILE", help="Or a folder or a glob. Repeat for several.")
@click.option("--video", "videos", multiple=True, metavar="FILE", help="Or an animation, or a folder of frames.")
@click.option("--prompt", help="The text, which follows the images and videos.")
@click.option("--system", "system_prompt", metavar="TEXT", help="A system message.")
@click.option("--conversation", metavar="FILE", help="JSON with OpenAI-style messages, in place of the prompt.")
@click.option("--dataset", metavar="FILE", help="With --sample, in place of the prompt.")
@click.option("--sample", type=int, metavar="N", help="Which sample of the dataset, counted from 1.")
@click.option("--max-new-tokens", type=int, metavar="N")
@click.option("--num-beams", type=int, default=1, metavar="N")
@_parameter_option
@_output_option
@_json_option
@click.option("--repair", type=_PATH, metavar="DIR", help="If it diverges, write a corrected copy, and prove it.")
@click.option("--reproduce", type=_PATH, metavar="DIR", help="If it diverges, write a folder for a bug report.")
@click.option("--include-my-files", is_flag=True, help="Let that folder hold your weights and pictures.")
def compare(
    model: str, pairs: Any, as_json: bool, reproduce: Path | None, include_my_files: bool, **options: Any
) -> int:
    """Compare two runners on one prompt, stage by stage.

    Runners: transformers, optimum, genai, genai-sdpa, genai-server, genai-text, prototype, prototype-paged.
    The candidate may also be an OpenAI-compatible server, as http://HOST:PORT/v1.
    """
    request = {name: options.pop(name) for name in ("prompt", "num_beams")}
    values = _checked(model, pairs, options)
    if reproduce:
        from enabler_utils.report.reproduction.folder import check_target

        check_target(reproduce)
    elif include_my_files:
        raise BadInput("--include-my-files is for a reproduction. Give --reproduce DIR too.")
    with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints is not the result
        from enabler_utils.playbook.one_comparison import compare as compare_one

        result = compare_one(model, **request, **values)
        found: Any = result.as_dict() | {"reproduction": None}
        if reproduce:
            try:
                found["reproduction"] = str(result.write_reproduction(reproduce, include_my_files))
            except (EnablerError, OSError, MemoryError) as error:  # the verdict stands without it
                click.echo(_explain(error)[0], err=True)
    click.echo(json.dumps(found, indent=1) if as_json else f"{result}\nReport: {found['report']}")
    return _EXIT_STATUS[result.verdict]


@enabler.command()
@click.argument("file", type=_PATH)
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask scheduler.  [default: workers on this machine]")
@click.option("--junit", type=_PATH, metavar="FILE", help="[default: junit.xml beside the report]")
@_output_option
def matrix(file: Path, scheduler: str | None, junit: Path | None, output_dir: Path | None) -> int:
    """Check every combination in FILE, a parameter file with lists. A second run goes on from the first.

    Lists: model_id, candidate, candidate_model, weight_format, device, ov_config, scheduler_config, genai_build.
    """
    from enabler_utils.playbook.matrix.run import run_matrix
    from enabler_utils.report.matrix import matrix_text

    result, page = run_matrix(file, scheduler, junit, output_dir)
    click.echo(f"{matrix_text(result)}\nReport: {page}")
    return result.exit_status


@enabler.command()
@click.argument("model")
@click.option("--dataset", metavar="FILE", help="Conversations, a table or a folder.  [default: a built-in one]")
@click.option("--prompt", "image_prompts", help="For a dataset that has pictures and no questions.")
@click.option("--candidate-model", type=_PATH, metavar="DIR", help="The export that you would deploy.")
@click.option("--candidate", metavar="RUNNER", help="Or a server, as http://HOST:PORT/v1.  [default: genai]")
@_adapter_option
@click.option("--ov-config", metavar="JSON", help="OpenVINO properties, over the device's defaults.")
@_parameter_option
@_output_option
@_json_option
def evaluate(model: str, pairs: Any, as_json: bool, **options: Any) -> int:
    """Judge whether a deployment's loss of quality is acceptable, on your dataset.

    Choose the device with -p device GPU. With -p explain_loss true, it also says where the loss comes from.
    """
    values = _checked(model, pairs, options)
    with contextlib.redirect_stdout(sys.stderr):
        from enabler_utils.playbook.evaluation import evaluate as evaluate_deployment

        result = evaluate_deployment(model, **values)
        found = result.as_dict()
    click.echo(json.dumps(found, indent=1) if as_json else f"{result}\nReport: {found['report']}")
    return _EXIT_STATUS[result.verdict]


@enabler.command()
@click.argument("model")
@click.argument("folder", metavar="DIR", type=_PATH)
@_parameter_option
@_logs_option
def twin(model: str, folder: Path, pairs: Any, output_dir: Path | None) -> None:
    """Build a tiny random-weight copy of MODEL in DIR. No weights are downloaded."""
    parameters = _parameters(None, pairs, model_id=model, output_dir=output_dir)
    from enabler_utils.models.environment import environment_for
    from enabler_utils.models.twin import build_twin
    from enabler_utils.playbook.parameters import refuse_unread
    from enabler_utils.playbook.session import source_of
    from enabler_utils.playbook.workspace import log_apart

    refuse_unread(parameters, "twin")
    source = source_of(parameters, weights=False)
    environment = environment_for(source.files, allow_side=parameters.side_environment)
    log = log_apart(parameters.given_output_dir, "twin", folder)
    click.echo(
        build_twin(source, folder, environment=environment, trust_remote_code=parameters.trust_remote_code, log=log)
    )


@enabler.command()
@click.argument("model")
@click.argument("folder", metavar="DIR", type=_PATH)
@_parameter_option
@_logs_option
def export(model: str, folder: Path, pairs: Any, output_dir: Path | None) -> None:
    """Export MODEL to DIR, in the layout that GenAI loads. It need not be a type that optimum-intel has."""
    parameters = _parameters(None, pairs, model_id=model, output_dir=output_dir)
    from enabler_utils.playbook.export import export_to

    click.echo("\n".join(export_to(parameters, folder)), err=True)
    click.echo(folder)


@enabler.command("new-family")
@click.argument("model")
@click.argument("file", type=_PATH)
@_parameter_option
@_logs_option
def new_family(model: str, file: Path, pairs: Any, output_dir: Path | None) -> int:
    """Work out MODEL's family from its processor, and write it to FILE. Exits with 1 if something is left to write."""
    parameters = _parameters(None, pairs, model_id=model, output_dir=output_dir)
    from enabler_utils.playbook.new_family import write_new_family
    from enabler_utils.playbook.parameters import refuse_unread
    from enabler_utils.playbook.session import source_of

    refuse_unread(parameters, "new-family")
    findings = write_new_family(parameters, source_of(parameters, weights=False), file)
    click.echo("\n".join(findings.lines()), err=True)
    click.echo(file)
    return int(bool(findings.unexplained))


@enabler.command()
@click.argument("folder", metavar="[DIR]", type=_PATH, default=".")
def init(folder: Path) -> None:
    """Copy the notebooks and parameter files to DIR for editing. Files that exist are kept."""
    from enabler_utils.core.storage import write_atomically
    from enabler_utils.playbook.bundled import bundled

    for name in ("notebooks", "params"):
        for source in sorted(path for path in bundled(name).iterdir() if path.is_file()):
            target = folder / name / source.name
            if not target.exists():
                write_atomically(target, source.read_bytes())
                click.echo(f"wrote {target}")
            else:
                click.echo(f"kept {target}" + ", which is damaged: delete it, and run this again" * _is_damaged(target))


def _is_damaged(path: Path) -> bool:
    try:
        return not (json.loads(path.read_bytes()) if path.suffix == ".ipynb" else path.stat().st_size)
    except ValueError:
        return True


@enabler.command()
@click.option("--output-dir", type=_PATH, default="outputs")
@click.option("--cache", is_flag=True, help="What all models share, in place of an output folder.")
@click.option("--prune", is_flag=True, help="Remove what is listed. Exports, checkpoints and reports stay.")
@click.option("--unused-for", type=click.FloatRange(0), default=0, metavar="DAYS", help="Only those unused this long.")
def traces(output_dir: Path, cache: bool, prune: bool, unused_for: float) -> None:
    """List the stored traces, answers and other results by size, or prune them."""
    from enabler_utils.core.storage import cache_dir
    from enabler_utils.core.store.listing import list_entries, remove_entry

    if not cache and not output_dir.is_dir():
        raise BadInput(f"The output folder {output_dir} does not exist. Give it with --output-dir.")
    chosen = [entry for entry in list_entries(cache_dir() if cache else output_dir) if entry.idle_days >= unused_for]
    for entry in chosen:
        click.echo(f"{entry.size / 1e6:9.1f} MB {entry.idle_days:5.0f} d  {entry.path}")
        if prune:
            remove_entry(entry)
    click.echo(f"{sum(entry.size for entry in chosen) / 1e6:9.1f} MB in {len(chosen)} entries" + " removed" * prune)


def _explain(error: BaseException) -> tuple[str, int]:
    """The message and the exit status."""
    if isinstance(error, click.ClickException):
        return error.format_message(), error.exit_code
    if isinstance(error, click.Abort) and isinstance(error.__cause__, EOFError):  # which click takes for Ctrl-D
        error = error.__cause__
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return "Interrupted. Finished results are kept, and the next run goes on from them.", 130
    if isinstance(error, EnablerError):
        return str(error), error.exit_status
    if isinstance(error, MemoryError):
        return f"There is not enough memory. {error}".strip(), Blocked.exit_status
    if isinstance(error, OSError):
        advice = " Free some space, for example with `enabler traces --prune`." if error.errno == errno.ENOSPC else ""
        return f"{error}.{advice}", Blocked.exit_status
    # Python's own status would be 1, which a script takes for "diverged".
    story = "".join(traceback.format_exception(error))
    return f"{story}This is a fault in vlm-enabler. Please report it.", Blocked.exit_status


def _nothing_compared(message: str, asked: dict[str, Any]) -> dict[str, Any]:
    # An address that was refused may hold a key.
    runners = {
        name: re.sub(r"(?s).*[:/].*", "server", str(asked.get(name, "auto"))) for name in ("reference", "candidate")
    }
    decision = {"verdict": "blocked", "reasons": [message], "blocker": message, "warnings": []}
    unknown = ("first_divergence", "report", "repair", "patch", "reproduction", "top1_agreement", "kl_divergence")
    return {**decision, **runners, "stages": [], **dict.fromkeys(unknown)}


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that children are stopped, as after Ctrl-C
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's answer may not fit the terminal's encoding
    asked: dict[str, Any] = {}  # a command leaves its parameters here
    try:
        status = enabler(standalone_mode=False, obj=asked) or 0
    except (Exception, KeyboardInterrupt) as error:
        from enabler_utils.core.jobs.processes import redact

        message, status = _explain(error)
        message = re.sub(r"[^\S\n ]|[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", redact(message))
        if "--json" in sys.argv:  # not from click, since parsing may be what failed
            click.echo(json.dumps(_nothing_compared(message, asked)))
        if isinstance(error, click.ClickException):
            error.show()
        else:
            click.echo(message, err=True)
    sys.exit(status)
