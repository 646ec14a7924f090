"""What GenAI's tests and docs need to know of a model."""

import re
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from enabler_utils.errors import BadInput
from enabler_utils.models.environment import transformers_window
from enabler_utils.models.export import exported_by_optimum
from enabler_utils.models.files import ModelFiles
from enabler_utils.models.support import transformers_knows
from enabler_utils.port.family import native_tag, why_not_paged

HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


@dataclass(frozen=True)
class SuiteEntry:
    model_type: str
    architecture: str
    hub_id: str  # of the real model; empty for a local one
    hosted_id: str  # of a verified tiny model; empty where there is none
    image_tag: str | None
    video_tag: str | None
    resolution: int | None
    transformers_version: str  # one that is known to export the model
    window: SpecifierSet
    port_has_video: bool = True
    has_own_code: bool = False  # it loads only with trust_remote_code
    is_own_export: bool = False
    remarks: tuple[str, ...] = ()  # for GenAI's page of supported models

    @property
    def model_id(self) -> str:
        """The suite downloads its models, so it cannot use a local twin, and an id is never made up."""
        return self.hosted_id or self.hub_id


def suite_entry(
    files: ModelFiles, *, hub_id: str, hosted_id: str, transformers_version: str, trust_remote_code: bool = False
) -> SuiteEntry:
    for model_id in filter(None, (hub_id, hosted_id)):
        if not HUB_ID.fullmatch(model_id):
            raise BadInput(f"{model_id!r} is not a Hub id. It must look like owner/name.")
    architectures = files.config.get("architectures") or [files.model_type]
    image_size = files.vision_config.get("image_size")
    window = transformers_window(files.model_type, files.config.get("transformers_version"))
    remarks = (
        [f"The model runs only with the SDPA attention backend. {reason}"] if (reason := why_not_paged(files)) else []
    )
    if not (by_optimum := exported_by_optimum(files)):
        remarks.append("`optimum-cli` does not export the model yet.")
    elif window:
        remarks.append(f"The model requires `transformers{window}` for the export with `optimum-cli`.")
    return SuiteEntry(
        model_type=files.model_type,
        architecture=str(architectures[0]),
        hub_id=hub_id,
        hosted_id=hosted_id,
        image_tag=native_tag(files),
        video_tag=native_tag(files, "video"),
        resolution=image_size if isinstance(image_size, int) else None,
        transformers_version=transformers_version,
        window=window,
        is_own_export=not by_optimum,
        remarks=tuple(remarks),
        has_own_code="auto_map" in files.config and (trust_remote_code or not transformers_knows(files.model_type)),
    )


def keyword(model_id: str) -> str:
    """What selects the model's tests with `pytest -k`."""
    return model_id.rpartition("/")[2]
