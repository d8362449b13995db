"""What `doctor`, `inspect` and their kin return."""

import json
from typing import Any


class Report(dict[str, Any]):
    """Findings, under the keys of the command line's `--json`. It prints as the command's text."""

    def __init__(self, text: str, findings: str) -> None:
        super().__init__(json.loads(findings))
        self._text = text.rstrip("\n")

    def __repr__(self) -> str:
        return self._text
