from enabler_utils.families.got_ocr2.prototype import *  # noqa: F403
