from enabler_utils.families.smolvlm.prototype import *  # noqa: F403
