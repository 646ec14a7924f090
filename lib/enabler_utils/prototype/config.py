"""Generation settings, under GenAI's names and with transformers' meanings."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from enabler_utils.errors import BadInput, suggestion
from enabler_utils.models.files import ModelFiles


class GenerationConfig(BaseModel):
    """How tokens are chosen. `stop_token_ids=None` stands for the model's own stop ids."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    max_new_tokens: int = Field(default=256, ge=1)
    min_new_tokens: int = Field(default=0, ge=0)
    stop_token_ids: set[int] | None = None
    ignore_eos: bool = False
    repetition_penalty: float = Field(default=1.0, gt=0)
    no_repeat_ngram_size: int = Field(default=0, ge=0)

    num_beams: int = Field(default=1, ge=1)
    length_penalty: float = 1.0
    early_stopping: bool | Literal["never"] = False

    do_sample: bool = False
    temperature: float = Field(default=1.0, ge=0)
    top_k: int = Field(default=50, ge=0)  # 0 keeps every token
    top_p: float = Field(default=1.0, gt=0, le=1)
    rng_seed: int | None = Field(default=None, ge=0)

    def __init__(self, **settings: Any) -> None:
        for name in settings.keys() - GenerationConfig.model_fields.keys():
            raise BadInput(f"{name!r} is not a generation setting. {suggestion(name, GenerationConfig.model_fields)}")
        try:
            super().__init__(**settings)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(f"{first['loc'][0]}={first['input']!r} cannot be used: {first['msg']}.") from None

    @classmethod
    def of_model(cls, files: ModelFiles) -> "GenerationConfig":
        """The defaults in the model's generation_config.json."""
        stored = files.generation_config
        known = {name: stored[name] for name in cls.model_fields if stored.get(name) is not None}
        if isinstance(known.get("top_k"), int):
            known["top_k"] = max(known["top_k"], 0)  # -1 keeps every token, in GenAI too
        try:
            return cls(**{**known, "stop_token_ids": files.stop_ids})
        except BadInput as error:
            raise BadInput(f"In {files.folder / 'generation_config.json'}, {error}") from None

    def resolved(self, files: ModelFiles, overrides: dict[str, Any]) -> "GenerationConfig":
        """A checked copy with the overrides applied and the stop ids filled in."""
        config = GenerationConfig(**{**dict(self), **overrides})
        if config.stop_token_ids is None:
            config.stop_token_ids = set(files.stop_ids)
        if config.do_sample and config.num_beams > 1:
            raise BadInput(f"num_beams={config.num_beams} cannot be combined with sampling. Pass do_sample=False.")
        if config.do_sample and config.temperature == 0:
            raise BadInput("temperature=0 cannot be sampled from. Pass do_sample=False for greedy decoding.")
        return config

    @property
    def stops(self) -> set[int]:
        """The ids that end an answer."""
        return set() if self.ignore_eos else self.stop_token_ids or set()
