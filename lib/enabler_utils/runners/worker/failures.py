"""An exception as evidence: its message, and whether it shows only that the machine lacks something."""

import re
import traceback

_LONGEST = 1500
_OF_A_MODEL = ("transformers", "transformers_modules")
_SHORTAGES = {
    "memory": r"MemoryError|bad[_ ]alloc|(failed to|cannot|can't|could not|unable to) allocate|out of (\w+ )?memory"
    r"|(not enough|lack of) memory|failed to map segment|can't start new thread"
    r"|(thread creation|pthread_create).{0,20}failed|larger than available memory"
    r"|memory allocation.{0,20}fail|could not (create|construct) a memory|can't alloc"
    r"|CL_(OUT_OF_(RESOURCES|HOST_MEMORY)|MEM_OBJECT_ALLOCATION_FAILURE)|ZE_RESULT_ERROR_OUT_OF",
    "disk space": r"No space left on device|Disk quota exceeded|not enough space on the disk",
    "the device": r"Device with \S+ name is not registered|no supported devices found|No available (devices|backend)"
    r"|Context was not initialized for|DEVICE_LOST|CL_DEVICE_NOT_(FOUND|AVAILABLE)",
}
_ADVICE = {
    "memory": "Free some, or use a shorter prompt, smaller images or the model's twin.",
    "disk space": "Free some, for example with `enabler traces --prune`, or choose another output_dir.",
    "the device": "Check its driver, or set device to CPU.",
}


RAISED_BY = "raised_by"  # in a trace's info: the part of the pipeline that raised, where a runner could tell
TEMPLATE, SETTINGS, LENGTH, UNSUPPORTED, MODEL = "template", "settings", "length", "unsupported", "model"


class Refused(Exception):
    """The image processor rejects this picture."""


class TooLong(Refused):
    """The prompt, with its template and images, does not fit the model's context."""


class Unsupported(Exception):
    """The implementation takes no such input, and so gives nothing to compare."""


class NoAnswer(Exception):
    """A server is away, busy or closed to us, which says nothing about its model."""


def describe(error: BaseException) -> str:
    """On one line. Libraries put the reason at either end, and some wrap the exception that has it."""
    if isinstance(error, TooLong | Unsupported | NoAnswer):
        return str(error)
    traceback.print_exception(error)
    text = f"{type(error).__name__}: {' '.join(str(error).split())}".removesuffix(": ")
    cause = error.__cause__ or error.__context__
    if cause and not lack_in(text) and lack_in(inner := f"{type(cause).__name__}: {cause}"):
        text += f" ({inner})"
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST * 2 // 3]} ... {text[-_LONGEST // 3 :]}"


def arose_in_transformers(error: BaseException) -> bool:
    """Or in a model's own code, and not in ours. Our stand-ins for torch's operations set `__tracebackhide__`."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    shown = (frame for frame in reversed(frames) if "__tracebackhide__" not in {*frame.f_globals, *frame.f_locals})
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame in shown)
    return next((name for name in packages if name in (*_OF_A_MODEL, "enabler_utils")), None) in _OF_A_MODEL


def last_line(error: BaseException) -> str:
    """OpenVINO puts the place in its source first, and the reason last."""
    return str(error).strip().rpartition("\n")[2]


def lack_in(message: str) -> str | None:
    """What the machine lacks, if that is what the message is about."""
    return next((what for what, pattern in _SHORTAGES.items() if re.search(pattern, message, re.IGNORECASE)), None)


def explain_lack(who: str, what: str, message: str) -> str:
    return f"{who} lacked {what}, which says nothing about the model. {_ADVICE[what]} The message was: {message}"
