"""How a runner serves its model, beyond the files and the device. Workers use this: standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
PEFT_PREFIX = "base_model.model."  # of the names in that file
DEFAULT_ALPHA = 1.0  # GenAI's, whatever the adapter's own files say
KEY_VARIABLE = "OPENAI_API_KEY"
UNLIMITED = 2**31 - 1
# What VLMPipeline takes when it is given no scheduler_config, and the defaults of a SchedulerConfig that matter here.
PIPELINE_SCHEDULER = {"max_num_batched_tokens": UNLIMITED, "enable_prefix_caching": True}
SCHEDULER_DEFAULTS = {"max_num_batched_tokens": 256, "enable_prefix_caching": False, "dynamic_split_fuse": True}
LOSSY = ("use_cache_eviction", "use_sparse_attention")
# Keys of a trace's info.
PEFT_TENSORS, PEFT_SCALES, GENAI_TENSORS = "adapter_tensors", "adapter_scales", "adapter_applied"
REPLIES, WIDEST_STEP, CUT = OF_ONE_PROBE = "replies", "widest_step", "cut_short"


@dataclass(frozen=True)
class Serving:
    scheduler: Mapping[str, Any] | None = field(default=None, hash=False)  # fields of GenAI's SchedulerConfig
    adapter: Path | None = None  # a PEFT LoRA folder
    alpha: float = DEFAULT_ALPHA
    served_model: str = ""  # its name on a server, if the user gave one
    model_id: str = ""  # which a server may know it by
    timeout: float = 1800  # seconds for one request to a server, with its retries

    def scheduler_with(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """The fields in force."""
        return {**SCHEDULER_DEFAULTS, **(PIPELINE_SCHEDULER if self.scheduler is None else self.scheduler), **changes}
