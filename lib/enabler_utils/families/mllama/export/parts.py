"""The three parts of the model as modules that can be traced. They borrow transformers' layers and weights."""

from typing import Any

import torch
from torch import Tensor, nn

_HIDDEN = torch.finfo(torch.float32).min  # finite, so that a row with nothing to see gives no NaN


def _split_heads(states: Tensor, heads: int, head_size: int) -> Tensor:
    return states.view(states.shape[0], -1, heads, head_size).transpose(1, 2)  # [rows, heads, positions, head size]


class _AnySizePositions(nn.Module):
    """Position embeddings that also fit a tile of a few patches, so that tracing need not run a real one."""

    def __init__(self, table: Any) -> None:
        super().__init__()
        self.table = table

    def forward(self, hidden: Tensor, aspect_ratio_ids: Tensor) -> Tensor:
        positions = self.table(torch.zeros(aspect_ratio_ids.shape[0], 1, 1, 1), aspect_ratio_ids)
        return hidden + positions[:, :, : hidden.shape[2]]  # [images, tiles, patches, hidden]


class VisionPart(nn.Module):
    """Pixels to the keys and values of every cross-attention layer, which are thus computed once for an image."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        text = model.config.text_config
        attentions = [model.model.language_model.layers[layer].cross_attn for layer in text.cross_attention_layers]
        self.encoder = model.model.vision_model
        self.encoder.gated_positional_embedding = _AnySizePositions(self.encoder.gated_positional_embedding)
        self.projector = model.model.multi_modal_projector
        self.projections = nn.ModuleList(nn.ModuleList([a.k_proj, a.k_norm, a.v_proj]) for a in attentions)
        self.heads = text.num_key_value_heads, text.hidden_size // text.num_attention_heads

    def forward(self, pixel_values: Tensor, aspect_ratio_ids: Tensor, aspect_ratio_mask: Tensor) -> tuple[Tensor, ...]:
        encoded = self.encoder(pixel_values, aspect_ratio_ids, aspect_ratio_mask).last_hidden_state
        states = self.projector(encoded.flatten(1, 3))  # [rows, images * tiles * patches, hidden]
        outputs = []
        for keys, norm, values in self.projections:
            outputs += [norm(_split_heads(keys(states), *self.heads)), _split_heads(values(states), *self.heads)]
        return tuple(outputs)


class TextEmbeddingsPart(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.table = model.get_input_embeddings()

    def forward(self, ids: Tensor) -> Tensor:
        return self.table(ids)


class _CrossLayer(nn.Module):
    """A cross-attention layer that is given its keys and values."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.cross_attn
        self.norm, self.mlp_norm, self.mlp = layer.input_layernorm, layer.post_attention_layernorm, layer.mlp
        self.query, self.query_norm, self.output = attention.q_proj, attention.q_norm, attention.o_proj
        self.attention_gate, self.mlp_gate = layer.cross_attn_attn_gate, layer.cross_attn_mlp_gate
        self.heads, self.key_heads, self.size = attention.num_heads, attention.num_key_value_heads, attention.head_dim

    def forward(self, hidden: Tensor, keys: Tensor, values: Tensor, bias: Tensor, gates: list[Tensor]) -> Tensor:
        rows, tokens = hidden.shape[0], hidden.shape[1]
        queries = self.query_norm(_split_heads(self.query(self.norm(hidden)), self.heads, self.size))
        # Heads that share keys go side by side, so the keys are never repeated. Plain MatMuls also broadcast one
        # row of keys over the rows of tokens that paged attention makes, and its transformation leaves them alone.
        queries = queries.reshape(rows, self.key_heads, -1, self.size) * self.size**-0.5
        scores = (queries @ keys.transpose(2, 3)).view(rows, self.key_heads, self.heads // self.key_heads, tokens, -1)
        weights = (scores + bias).softmax(-1).flatten(2, 3)
        attended = (weights @ values).view(rows, self.heads, tokens, self.size).transpose(1, 2).flatten(2)
        has_images, sees_image = gates
        hidden = hidden + self.attention_gate.tanh() * has_images * self.output(attended)
        return hidden + self.mlp_gate.tanh() * sees_image * self.mlp(self.mlp_norm(hidden))


class _Cache:
    """The one method of a transformers cache that a self-attention layer calls."""

    def __init__(self, past: tuple[Tensor, ...]) -> None:
        self.past = iter(past)
        self.present: list[Tensor] = []

    def update(self, keys: Tensor, values: Tensor, *_: Any) -> list[Tensor]:
        self.present += [torch.cat([next(self.past), new], dim=2) for new in (keys, values)]
        return self.present[-2:]


class LanguagePart(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        text = model.model.language_model
        crossing = model.config.text_config.cross_attention_layers
        self.layers = nn.ModuleList(_CrossLayer(x) if i in crossing else x for i, x in enumerate(text.layers))
        self.rotary, self.norm, self.head = text.rotary_emb, text.norm, model.lm_head
        self.cross_states = 2 * len(crossing)

    def forward(
        self,
        inputs_embeds: Tensor,  # [rows, tokens, hidden]
        attention_mask: Tensor,  # [rows, cached and new tokens]
        position_ids: Tensor,  # [rows, tokens]
        cross_attention_mask: Tensor,  # [rows, tokens, images, tiles]
        image_mask: Tensor,  # [rows, images]
        *states: Tensor,  # keys and values of the cross-attention layers, then past ones of the others
    ) -> tuple[Tensor, ...]:
        cross, cache = iter(states[: self.cross_states]), _Cache(states[self.cross_states :])
        causal = _causal_bias(attention_mask, inputs_embeds.shape[1])
        bias, gates = _cross_bias(cross_attention_mask, image_mask, states[0].shape[2])
        rotation = self.rotary(inputs_embeds, position_ids)
        hidden = inputs_embeds
        for layer in self.layers:
            if isinstance(layer, _CrossLayer):
                hidden = layer(hidden, next(cross), next(cross), bias, gates)
            else:
                hidden = layer(hidden, attention_mask=causal, past_key_values=cache, position_embeddings=rotation)
        return self.head(self.norm(hidden)), *cache.present


def _causal_bias(attention_mask: Tensor, tokens: int) -> Tensor:
    columns = torch.arange(attention_mask.shape[1])
    visible = (columns <= columns[-tokens:, None]) & (attention_mask[:, None, None, :] != 0)
    return torch.where(visible, 0.0, _HIDDEN)  # [rows, 1, tokens, cached and new tokens]


def _cross_bias(mask: Tensor, image_mask: Tensor, positions: int) -> tuple[Tensor, list[Tensor]]:
    """The bias [rows, 1, 1, tokens, positions], and whether a row has images and a token sees one."""
    mask, real = mask.float(), image_mask.float()
    sees_image = mask.flatten(2).amax(-1, keepdim=True)  # [rows, tokens, 1]
    # As in transformers, a token that sees no image attends to all of its prompt's, and skips only the MLP.
    tiles = (mask + (1 - sees_image[..., None]) * real[:, None, :, None]).flatten(2)
    patches = tiles[..., None].expand(-1, -1, -1, positions // tiles.shape[2]).flatten(2)
    return torch.where(patches > 0, 0.0, _HIDDEN)[:, None, None], [real.amax(-1)[:, None, None], sees_image]
