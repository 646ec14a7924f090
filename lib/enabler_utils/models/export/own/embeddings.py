"""The two graphs that make the language model's rows: from token ids, and from a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from enabler_utils.models.anatomy import decoder_of, deepstack_in, named_arguments, widen
from enabler_utils.models.export.own.samples import Reached, Run, Sample, features_of, head_owner
from enabler_utils.models.export.own.substitutes import traceable
from enabler_utils.models.export.own.tracing import Converted, Input, convert
from enabler_utils.models.layout import Layout, calls_of


@dataclass(frozen=True)
class Merge:
    """How the model makes its rows, as it was seen to."""

    layout: Layout
    added: Tensor | None  # to each of a picture's rows
    picture_type: int
    special: dict[int, Tensor]  # the rows of tokens that are not just embedded as text
    by_table: bool  # whether text goes from the table of embeddings straight to the decoder


def _text_rows(model: Any, ids: Tensor, by_table: bool) -> Tensor:
    def stop(module: Any, args: Any, kwargs: Any) -> None:
        raise Reached(named_arguments(module, args, kwargs).get("inputs_embeds"))

    rows = None
    if not by_table:
        try:
            with decoder_of(model).register_forward_pre_hook(stop, with_kwargs=True), traceable(model):
                model(input_ids=ids, use_cache=False)
        except Reached as reached:
            rows = reached.args[0]
    return model.get_input_embeddings()(ids) if rows is None else rows


def _as_text(model: Any, ids: Tensor, by_table: bool) -> Tensor:
    """A placeholder's id may lie outside the table."""
    known = getattr(model.get_input_embeddings(), "num_embeddings", int(ids.max()) + 1)
    return _text_rows(model, ids.clamp(max=known - 1)[None], by_table)[0]


def observe_merge(model: Any, sample: Sample, seen: Run, features: Tensor) -> Merge:
    ids, embeds = sample.inputs["input_ids"][0], seen.given["inputs_embeds"][0]
    if any("input_ids" in name for name in sample.visual):
        raise ValueError("Its vision model reads the prompt")
    if len(embeds) != len(ids):
        raise ValueError(f"Its decoder gets {len(embeds)} rows for {len(ids)} tokens, so a picture has no placeholders")
    by_table = torch.equal(_as_text(model, ids[-1:], True), embeds[-1:])
    plain = _as_text(model, ids, by_table)
    changed = ids[(embeds != plain).any(-1)]
    by_count = [token for token in changed.unique().tolist() if (ids == token).sum() == len(features)]
    placeholders = by_count[:1] or changed.unique().tolist()
    places = torch.isin(ids, torch.tensor(placeholders))
    if places.sum() != len(features):
        raise ValueError(f"A picture gives {len(features)} rows, and {int(places.sum())} tokens of the prompt take one")
    name = _token_types(model, sample, seen)
    types = sample.inputs[name][0] if name else torch.zeros_like(ids)
    deepstack = len(next(iter(deepstack_in(seen.given).values()), ()))
    layout = Layout(placeholders, deepstack=deepstack, token_types=name, text_type=int(types[-1]))
    rows, as_text = widen(embeds[None], seen.given, layout)[0], widen(plain[None], {}, layout)[0]
    special = {int(ids[at]): rows[at] for at in ((rows != as_text).any(-1) & ~places).nonzero().flatten()}
    added = None if torch.equal(embeds[places], features) else plain[places][0]
    return Merge(layout, added, int(types[places][0]), special, by_table)


def merged_rows(model: Any, merge: Merge, sample: Sample, seen: Run) -> Tensor:
    """Those of the decoder's rows that do not come from the text embeddings."""
    ids, embeds = sample.inputs["input_ids"][0], seen.given["inputs_embeds"]
    is_special = torch.isin(ids, torch.tensor(list(merge.special), dtype=ids.dtype))
    places = (embeds[0] != _as_text(model, ids, merge.by_table)).any(-1) & ~is_special
    return widen(embeds, seen.given, merge.layout)[:, places]


def _token_types(model: Any, sample: Sample, seen: Run) -> str | None:
    """The processor's output for each token that changes the logits although the positions are given."""
    offered = {name: v for name, v in sample.per_token.items() if name not in ("input_ids", "attention_mask")}

    def logits(**types: Tensor) -> Tensor:
        inputs = {"inputs_embeds": seen.given["inputs_embeds"], "position_ids": seen.positions[0]}
        mask = (torch.arange(len(sample)) > 0).long()[None]  # a full one would be skipped
        return head_owner(model)(**inputs, **types, attention_mask=mask, use_cache=False, logits_to_keep=1).logits

    plain = logits() if offered else None
    return next((name for name, types in offered.items() if not torch.equal(logits(**{name: types}), plain)), None)


class _Text(nn.Module):
    def __init__(self, model: Any, merge: Merge) -> None:
        super().__init__()
        self.embed_tokens, self.merge = model.get_input_embeddings(), merge
        self.model = None if merge.by_table else model

    def forward(self, ids: Tensor) -> Tensor:
        layout = self.merge.layout
        rows = self.embed_tokens(ids) if self.model is None else _text_rows(self.model, ids, by_table=False)
        rest = [0.0] * int(rows.shape[-1]) * layout.deepstack + [float(layout.text_type)] * bool(layout.token_types)
        if rest:
            rows = torch.cat([rows, torch.tensor(rest).expand(ids.shape[0], ids.shape[1], -1)], dim=-1)
        for token, row in self.merge.special.items():
            rows = torch.where(ids[..., None] == token, row, rows)
        return rows


def text_graph(model: Any, merge: Merge) -> Converted:
    ids = Input(torch.ones(2, 3, dtype=torch.int64), [-1, -1])
    return convert(_Text(model, merge), {"input": ids}, ["inputs_embeds"])


def picture_rows(merge: Merge, features: list[Tensor]) -> Tensor:
    main, *deep = features
    columns = [main if merge.added is None else main + merge.added, *deep[: merge.layout.deepstack]]
    if merge.layout.token_types:
        columns.append(torch.full_like(main[:, :1], merge.picture_type))
    return torch.cat(columns, dim=-1)[None]


class _Vision(nn.Module):
    def __init__(self, model: Any, merge: Merge, inputs: dict[str, Any], names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.merge, self.inputs, self.names = model, merge, inputs, names

    def forward(self, *tensors: Tensor) -> Tensor:
        with traceable(self.model, packed_attention=True):
            inputs = self.inputs | dict(zip(self.names, tensors, strict=True))
            return picture_rows(self.merge, features_of(self.model, inputs))


def vision_calls(sample: Sample, layout: Layout, complete: Sample) -> list[dict[str, Tensor]]:
    return calls_of({name: complete.visual[name][:0] for name in layout.optional} | sample.visual, layout)


def vision_graph(model: Any, merge: Merge, samples: Sequence[Sample]) -> Converted:
    """Traced on the first sample. An axis is dynamic if the samples differ in it."""
    calls = [call for sample in samples for call in vision_calls(sample, merge.layout, samples[0])]
    sizes = {name: zip(*(call[name].shape for call in calls), strict=True) for name in calls[0]}
    inputs = {name: Input(calls[0][name], [a[0] if len(set(a)) == 1 else -1 for a in sizes[name]]) for name in sizes}
    converted = convert(_Vision(model, merge, samples[0].inputs, list(inputs)), inputs, ["last_hidden_state"])
    for port in converted.graph.inputs:
        if not port.get_target_inputs():
            converted.graph.remove_parameter(port.get_node())
    return converted
