from enabler_utils.families.mistral3.prototype import *  # noqa: F403
