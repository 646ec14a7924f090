"""Where an unexplained error lies."""

from enabler_utils.diagnosis.case import Case


def clues(case: Case) -> list[str]:
    return [f"Also: {check.detail}" for check in case.failed[1:4]]
