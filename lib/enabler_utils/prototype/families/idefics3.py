from enabler_utils.families.idefics3.prototype import *  # noqa: F403
