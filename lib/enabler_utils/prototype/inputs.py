"""The rules for the language model's inputs, under the name by which family files import them."""

from enabler_utils.blocks.rules import *  # noqa: F403
