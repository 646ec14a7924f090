"""Every field of generation_config.json: who honours it, and what a comparison does with it.

Read from the sources of transformers 4.57 and 5.15, GenAI 2026.4 and the prototype. optimum-intel uses the first.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

from enabler_utils.probes.probe import Probe

FILE = "generation_config.json"
Decoding = Literal["greedy", "beams", "sampling"]
_ALWAYS: tuple[Decoding, ...] = ("greedy", "beams", "sampling")
_NOT_BEAMS: tuple[Decoding, ...] = ("greedy", "sampling")
_BEAMS: tuple[Decoding, ...] = ("beams",)
_SAMPLING: tuple[Decoding, ...] = ("sampling",)


class Field(NamedTuple):
    """Each implementation's entry lists the ways of decoding in which it honours the field."""

    # kept: in force as the file has it. overridden: set to `neutral`, or by the probe. inert: changes no token.
    treatment: Literal["kept", "overridden", "inert"]
    neutral: Any  # the value that has no effect
    transformers: tuple[Decoding, ...] = ()
    genai: tuple[Decoding, ...] = ()
    prototype: tuple[Decoding, ...] = ()


def _alike(field: Field, *names: str) -> dict[str, Field]:
    return dict.fromkeys(names, field)


FIELDS: dict[str, Field] = {
    # The way of decoding and the length are the probe's.
    "do_sample": Field("overridden", False, _ALWAYS, _ALWAYS, _ALWAYS),
    "num_beams": Field("overridden", 1, _ALWAYS, _ALWAYS, _ALWAYS),
    "max_new_tokens": Field("overridden", None, _ALWAYS, _ALWAYS, _ALWAYS),
    "num_return_sequences": Field("overridden", 1, _ALWAYS, _ALWAYS),
    "num_beam_groups": Field("overridden", 1, _BEAMS, _BEAMS),
    "diversity_penalty": Field("overridden", 0.0, _BEAMS, _BEAMS),
    # These make transformers call the model in another way than once for each token.
    "use_cache": Field("overridden", True, _ALWAYS),
    "token_healing": Field("overridden", False, _ALWAYS),
    **_alike(
        Field("overridden", None, _ALWAYS),
        *("guidance_scale", "penalty_alpha", "dola_layers", "constraints", "force_words_ids", "max_time"),
        *("prompt_lookup_num_tokens", "assistant_early_exit", "prefill_chunk_size", "use_mtp"),
    ),
    # These decide which token is taken, or where the answer ends.
    "eos_token_id": Field("kept", None, _ALWAYS, _ALWAYS, _ALWAYS),
    "repetition_penalty": Field("kept", 1.0, _ALWAYS, _NOT_BEAMS, _ALWAYS),
    "min_new_tokens": Field("kept", 0, _ALWAYS, _NOT_BEAMS, _ALWAYS),
    "no_repeat_ngram_size": Field("kept", 0, _ALWAYS, _BEAMS, _ALWAYS),
    "length_penalty": Field("kept", 1.0, _BEAMS, _BEAMS, _BEAMS),
    "early_stopping": Field("kept", False, _BEAMS, _BEAMS, _BEAMS),
    "stop_strings": Field("kept", None, _ALWAYS, _ALWAYS),
    "max_length": Field("kept", None, _ALWAYS, _ALWAYS),
    "encoder_repetition_penalty": Field("kept", 1.0, _ALWAYS),
    **_alike(Field("kept", 0, _ALWAYS), "min_length", "encoder_no_repeat_ngram_size"),
    **_alike(
        Field("kept", None, _ALWAYS),
        *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias", "watermarking_config"),
        *("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty"),
    ),
    "renormalize_logits": Field("kept", False, _BEAMS),
    "ignore_eos": Field("kept", False, (), _ALWAYS, _ALWAYS),
    **_alike(Field("kept", 0.0, (), _NOT_BEAMS), "frequency_penalty", "presence_penalty"),
    **_alike(Field("kept", False, (), _ALWAYS), "echo", "include_stop_str_in_output"),
    # For speculative decoding, which is not in use. GenAI reads them all the same, and raises on some combinations.
    **_alike(
        Field("kept", 0), "num_assistant_tokens", "assistant_confidence_threshold", "max_ngram_size", "tree_depth"
    ),
    # Only for sampling, which no comparison does.
    **_alike(Field("inert", 1.0, _SAMPLING, _SAMPLING, _SAMPLING), "temperature", "top_p"),
    "top_k": Field("inert", 50, _SAMPLING, _SAMPLING, _SAMPLING),
    "min_p": Field("inert", None, _SAMPLING, _SAMPLING),
    "top_h": Field("inert", None, _SAMPLING),
    "typical_p": Field("inert", 1.0, _SAMPLING),
    **_alike(Field("inert", 0.0, _SAMPLING), "epsilon_cutoff", "eta_cutoff"),
    "rng_seed": Field("inert", None, (), (), _SAMPLING),
    # Speed, and what is returned beside the tokens.
    **_alike(
        Field("inert", None),
        *("cache_implementation", "cache_config", "compile_config", "disable_compile", "low_memory"),
        *("return_legacy_cache", "return_dict_in_generate", "output_attentions", "output_hidden_states"),
        *("output_scores", "output_logits", "logprobs", "remove_invalid_values", "is_assistant", "branching_factor"),
        *("num_assistant_tokens_schedule", "max_matching_ngram_size", "assistant_lookbehind", "target_lookbehind"),
        *("assistant_ensemble_weight", "speculation_type", "max_cache_len", "continuous_batching_config"),
        *("bos_token_id", "pad_token_id", "decoder_start_token_id", "transformers_version"),
        *("chat_format", "max_window_size", "attn_implementation", "trust_remote_code"),  # left by models' own code
    ),
}
_GENAI_REFUSES_WITH_BEAMS = ("repetition_penalty", "frequency_penalty", "presence_penalty")
TITLES = {"transformers": "transformers", "prototype": "the prototype", "genai": "GenAI"}
# A forced pass follows given tokens, so nothing may ban one or end the answer early.
CHOOSING = tuple(name for name, field in FIELDS.items() if field.treatment == "kept" and name != "eos_token_id")


def decoding_of(probe: Probe) -> Decoding:
    return "beams" if probe.has_beams else "greedy"


def who_honours(name: str, decoding: Decoding, among: Collection[str]) -> str | None:
    """A sentence on how these implementations treat the field, or None if they all treat it alike."""
    titles = [(title, decoding in getattr(FIELDS[name], key)) for key, title in TITLES.items() if key in among]
    honour, others = ([title for title, does in titles if does is wanted] for wanted in (True, False))
    if decoding == "beams" and name in _GENAI_REFUSES_WITH_BEAMS and "GenAI" in others:
        return "GenAI refuses it in a beam search" + (f", while {_does(honour, 'honour')} it" if honour else "")
    if not honour or not others or name == "max_length":  # max_new_tokens takes its place everywhere
        return None
    partly = "GenAI" in others and FIELDS[name].genai
    manner = f" in {'greedy decoding' if decoding == 'greedy' else 'a beam search'}" if partly else ""
    return f"{_does(others, 'ignore')} it{manner}, while {_does(honour, 'honour')} it"


def _does(subjects: list[str], verb: str) -> str:
    return f"{' and '.join(subjects)} {verb}{'s' * (len(subjects) == 1)}"


def in_effect(stored: Mapping[str, Any], treatment: str) -> dict[str, Any]:
    """The file's fields of that treatment whose value is not the neutral one."""
    return {
        name: value
        for name, value in stored.items()
        if name in FIELDS and FIELDS[name].treatment == treatment and value not in (None, [], FIELDS[name].neutral)
    }
