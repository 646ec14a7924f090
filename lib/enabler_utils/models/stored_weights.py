"""What the headers of a checkpoint's safetensors files say. No weight is read."""

from collections import defaultdict

from enabler_utils.models.files import ModelFiles
from enabler_utils.models.source.validation import StoredTensor, tensors_in, weight_names

HALF_TYPES = {"F16": "float16", "BF16": "bfloat16"}


def stored_tensors(checkpoint: ModelFiles) -> list[StoredTensor]:
    return [tensor for name in weight_names(checkpoint) for tensor in tensors_in(checkpoint.folder / name).values()]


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
