"""The libraries that a child may find imported. Each group of modules adds to the fork server of the one before it."""

Preloads = tuple[tuple[str, ...], ...]

# Without optimum-intel, whose import patches transformers and torch: the reference must be the plain library.
WITH_TRANSFORMERS: Preloads = (
    (
        "torch",
        "transformers.modeling_utils",
        "transformers.models.auto.modeling_auto",
        "transformers.models.auto.processing_auto",
    ),
)
WITH_OPTIMUM: Preloads = (*WITH_TRANSFORMERS, ("optimum.intel.openvino.modeling_visual_language",))
