from enabler_utils.families.mllama.prototype import *  # noqa: F403
