from enabler_utils.families.llama4.prototype import *  # noqa: F403
