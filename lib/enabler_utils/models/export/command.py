"""The optimum-cli command of an export. We run the very arguments that we show."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from enabler_utils.models.source import ModelSource

TASK = "image-text-to-text"


@dataclass(frozen=True)
class Names:
    """What the command calls things. optimum-cli chooses its compression recipe by the name of the model."""

    model: str
    output: str
    download: Sequence[str] = ()  # a command that must come first

    @classmethod
    def of(cls, source: ModelSource, weight_format: str) -> "Names":
        output = f"./{source.name}-openvino-{weight_format}"
        if not source.hub_id or not (source.revision or source.subfolder):
            return cls(source.hub_id or str(source.folder), output)
        # optimum-cli takes neither a revision nor a sub-folder.
        copy = f"{source.name}/{source.hub_id.partition('/')[2]}"
        download = ["hf", "download", source.hub_id, f"--revision={source.revision or 'main'}", "--local-dir", copy]
        download += [f"--include={source.subfolder}/*"] if source.subfolder else []
        return cls(f"{copy}/{source.subfolder}".rstrip("/"), output, download)

    def command(self, options: Sequence[str], repairs: Sequence[Sequence[str]]) -> str:
        export = ["optimum-cli", "export", "openvino", "--model", self.model, *options, self.output]
        return " && ".join(shlex.join(step) for step in (self.download, export, *repairs) if step)
