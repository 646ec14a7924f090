"""The two graphs that make the language model's rows: from token ids, and from a picture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from enabler_utils.models.anatomy import DEEPSTACK, widen
from enabler_utils.models.export.own.samples import Run, Sample, features_of, head_owner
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


@torch.no_grad()
def observe_merge(model: Any, sample: Sample, seen: Run) -> Merge:
    ids, features = sample.inputs["input_ids"][0], features_of(model, sample.inputs)[0]
    embeds, table = seen.given["inputs_embeds"][0], model.get_input_embeddings()
    if len(embeds) != len(ids):
        raise ValueError(f"Its decoder gets {len(embeds)} rows for {len(ids)} tokens, so a picture has no placeholders")
    plain = table(ids.clamp(max=len(table.weight) - 1) if isinstance(table, nn.Embedding) else ids)
    changed = ids[(embeds != plain).any(-1)]
    by_count = [token for token in changed.unique().tolist() if (ids == token).sum() == len(features)]
    placeholders = by_count[:1] or changed.unique().tolist()
    places = torch.isin(ids, torch.tensor(placeholders))
    if places.sum() != len(features):
        raise ValueError(f"A picture gives {len(features)} rows, and {int(places.sum())} tokens of the prompt take one")
    name = _token_types(model, sample, seen)
    types = sample.inputs[name][0] if name else torch.zeros_like(ids)
    deepstack = len(seen.given.get(DEEPSTACK, ()))
    layout = Layout(placeholders, deepstack=deepstack, token_types=name, text_type=int(types[-1]))
    rows, as_text = widen(embeds[None], seen.given, layout)[0], widen(plain[None], {}, layout)[0]
    special = {int(ids[at]): rows[at] for at in ((rows != as_text).any(-1) & ~places).nonzero().flatten()}
    added = None if torch.equal(embeds[places], features) else plain[places][0]
    return Merge(layout, added, int(types[places][0]), special)


def _token_types(model: Any, sample: Sample, seen: Run) -> str | None:
    """The processor's output for each token that changes the logits although the positions are given."""
    offered = {name: v for name, v in sample.per_token.items() if name not in ("input_ids", "attention_mask")}

    def logits(**types: Tensor) -> Tensor:
        inputs = {"inputs_embeds": seen.given["inputs_embeds"], "position_ids": seen.positions[0]}
        mask = (torch.arange(sample.inputs["input_ids"].shape[1]) > 0).long()[None]  # a full one would be skipped
        return head_owner(model)(**inputs, **types, attention_mask=mask, use_cache=False, logits_to_keep=1).logits

    plain = logits() if offered else None
    return next((name for name, types in offered.items() if not torch.equal(logits(**{name: types}), plain)), None)


class _Text(nn.Module):
    def __init__(self, model: Any, merge: Merge) -> None:
        super().__init__()
        self.embed_tokens, self.merge = model.get_input_embeddings(), merge

    def forward(self, ids: Tensor) -> Tensor:
        rows, layout = self.embed_tokens(ids), self.merge.layout
        rest = [0.0] * int(rows.shape[-1]) * layout.deepstack + [float(layout.text_type)] * bool(layout.token_types)
        if rest:
            rows = torch.cat([rows, torch.tensor(rest).expand(ids.shape[0], ids.shape[1], -1)], dim=-1)
        for token, row in self.merge.special.items():
            rows = torch.where(ids[..., None] == token, row, rows)
        return rows


def text_graph(model: Any, merge: Merge) -> Converted:
    ids = Input(torch.ones(2, 3, dtype=torch.int64), [-1, -1])
    return convert(_Text(model, merge), {"input": ids}, ["inputs_embeds"])


def picture_rows(model: Any, merge: Merge, inputs: dict[str, Any]) -> Tensor:
    main, *deep = features_of(model, inputs)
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
            return picture_rows(self.model, self.merge, self.inputs | dict(zip(self.names, tensors, strict=True)))


def ways_to_call(layout: Layout, samples: Sequence[Sample]) -> Iterator[Layout]:
    """A loop over views freezes their number, so the second way makes a call for each."""
    optional = [name for name in samples[0].visual if any(name not in one.visual for one in samples)]
    yield replace(layout, optional=optional)
    by_view = replace(layout, vision_calls="view")
    if not optional and any(len(calls_of(sample.visual, by_view)) > 1 for sample in samples):
        yield by_view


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
