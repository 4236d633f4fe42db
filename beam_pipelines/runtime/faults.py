"""Does nothing, and goes once no stage imports it. See `outcome` for how faults and results travel."""

import contextlib
from typing import Any


class Mailbox:
    @classmethod
    def of(cls, pvalue: Any) -> "Mailbox":
        return cls()

    def send(self, result: dict[str, Any]) -> None: ...

    def faults(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()
