"""Whether this machine has the device that was asked for."""

import re

from enabler_utils.errors import Blocked

_CHOOSERS = ("AUTO", "MULTI", "HETERO", "BATCH")  # these run on the devices that follow their colon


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
