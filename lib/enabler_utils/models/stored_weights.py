"""What the headers of a checkpoint's safetensors files say. No weight is read."""

import math
from collections import defaultdict
from typing import NamedTuple

import safetensors

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import weight_names

HALF_TYPES = {"F16": "float16", "BF16": "bfloat16"}


class StoredTensor(NamedTuple):
    dtype: str  # as safetensors names it
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def stored_tensors(checkpoint: ModelFiles) -> list[StoredTensor]:
    tensors = []
    for name in weight_names(checkpoint):
        with safetensors.safe_open(checkpoint.folder / name, "np") as file:
            slices = map(file.get_slice, file.keys())
            tensors += [StoredTensor(one.get_dtype(), tuple(one.get_shape())) for one in slices]
    return tensors


def half_matrices(checkpoint: ModelFiles) -> dict[tuple[int, ...], str]:
    """The 16-bit type of each shape of matrix that is stored in no other type.

    By shape, since transformers renames tensors as it loads them. A quantized checkpoint has its own way to load.
    """
    if checkpoint.config.get("quantization_config"):
        return {}
    types = defaultdict(set)
    for tensor in stored_tensors(checkpoint):
        if len(tensor.shape) == 2:
            types[tensor.shape].add(HALF_TYPES.get(tensor.dtype))
    return {shape: dtype for shape, (dtype, *others) in types.items() if dtype and not others}
