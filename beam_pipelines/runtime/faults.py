"""How a job's result, or a fault in its input, reaches the launcher: the same way from every runner.

A runner's own report of a worker's exception is a traceback inside other tracebacks, so the worker
first leaves the message in a mailbox, which is a small file or, in a local run, a variable.
"""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from transforms_lib import storage
from transforms_lib.errors import InputError, ShardwrightError, StorageError, TooManyDroppedError

IN_MEMORY = "memory:"
_ERRORS = {error.__name__: error for error in (StorageError, InputError, TooManyDroppedError)}
_letters: dict[str, bytes] = {}


class MailboxOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: Any) -> None:
        parser.add_argument("--shardwright_mailbox", help="Where the job leaves its result for the launcher.")


@dataclasses.dataclass(frozen=True)
class Mailbox:
    address: str | None  # None in a pipeline that the user runs, where exceptions are all that is needed

    @classmethod
    def of(cls, pvalue: Any) -> "Mailbox":
        """That of the pipeline which a transform is being applied to."""
        return cls(pvalue.pipeline.options.view_as(MailboxOptions).shardwright_mailbox)

    def send(self, result: dict[str, Any]) -> None:
        self._leave({"exit_code": 0, "result": result})

    @contextlib.contextmanager
    def faults(self) -> Iterator[None]:
        """Wrap a worker's step in this, so that an error meant for the user reaches them."""
        try:
            yield
        except ShardwrightError as error:
            with contextlib.suppress(ShardwrightError):  # the store may be the very fault
                self._leave({"exit_code": error.exit_code, "kind": type(error).__name__, "error": str(error)})
            raise

    def collect(self) -> dict[str, Any] | None:
        """Empty the mailbox: return the result, or raise the fault. None if the job left nothing."""
        address, content = self.address or "", None
        if address.startswith(IN_MEMORY):
            content = _letters.pop(address, None)
        elif storage.stat(address):
            content = storage.read(address)
            storage.delete(address)
        letter = json.loads(content) if content else {}
        if "error" in letter:
            raise _ERRORS.get(letter["kind"], ShardwrightError)(letter["error"]) from None
        return letter.get("result")

    def _leave(self, letter: dict[str, Any]) -> None:
        if self.address and self.address.startswith(IN_MEMORY):
            _letters.setdefault(self.address, json.dumps(letter).encode())  # the first fault is the cause of the rest
        elif self.address:
            storage.write(self.address, json.dumps(letter).encode())
