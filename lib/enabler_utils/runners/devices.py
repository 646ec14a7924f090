"""Whether this machine has the device that was asked for, and what the device makes of the user's properties."""

import re
from collections.abc import Mapping
from typing import Any

from enabler_utils.errors import BadInput, Blocked, suggestion
from enabler_utils.runners.worker.failures import lack_in, last_line

_CHOOSERS = ("AUTO", "MULTI", "HETERO", "BATCH")  # these run on the devices that follow their colon
_OF_GENAI = ("MODEL_PROPERTIES",)
_PRECISION = "INFERENCE_PRECISION_HINT"


def require_device(device: str) -> None:
    """Before any export: a runner would say the same, but minutes later and in its driver's words."""
    chooser, _, listed = device.partition(":")
    names = re.findall(r"(?<![-\w])[A-Z]\w*(?:\.\d+)?", listed if chooser in _CHOOSERS else device)
    if set(names) <= {"CPU"}:
        return
    import openvino  # a run on the CPU need not wait for this import

    present = openvino.Core().available_devices
    # The only one of its kind is listed without a number.
    known = {form for name in present for form in (name, name.partition(".")[0], f"{name}.0")}
    absent = [name for name in names if name not in known]
    if absent and (chooser != "AUTO" or absent == names):
        raise Blocked(
            f"This machine has no device {absent[0]}: OpenVINO finds only {', '.join(present)}. "
            "Install the device's driver, or set device to one of those."
        )


def check_properties(device: str, properties: Mapping[str, Any]) -> list[str]:
    """Tries each on a model of one operation. Raises `BadInput` for a refusal, and returns warnings."""
    if not properties or "NPU" in device:  # GenAI takes some of an NPU's properties for itself
        return []
    import openvino as ov

    core, value = ov.Core(), ov.opset13.parameter([1], ov.Type.f32)
    model, warnings = ov.Model([ov.opset13.relu(value)], [value]), []
    for name, setting in properties.items():
        try:
            compiled = None if name in _OF_GENAI else core.compile_model(model, device, {name: setting})
        except RuntimeError as error:
            if lack_in(str(error)):
                raise Blocked(f"{device} cannot be used: {last_line(error)}") from error
            known = core.get_property(device.partition(":")[0], "SUPPORTED_PROPERTIES")
            advice = "" if name in known else f" {suggestion(name.upper(), [n for n in known if known[n] == 'RW'])}"
            reason = re.sub(r"^[\s;]*$", "it gives no reason", last_line(error)).rstrip(".")
            raise BadInput(f"{device} refuses {name}={setting} in ov_config: {reason}.{advice}") from None
        if compiled and name == _PRECISION and name in compiled.get_property("SUPPORTED_PROPERTIES"):
            in_force = compiled.get_property(name).get_type_name()
            if setting not in (in_force, "dynamic", "undefined"):
                warnings.append(
                    f"ov_config asks for {name}={setting}, and this {device} computes in {in_force} all the same. "
                    f"The result says nothing about a device that has {setting}."
                )
    return warnings
