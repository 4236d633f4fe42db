"""The settings of `remove`."""

import dataclasses

from transforms_lib.errors import InputError
from transforms_lib.settings.options import integer, option, path, switch


@dataclasses.dataclass(frozen=True)
class RemovalSettings:
    ids: str | None = option(
        None, path, "The pictures to remove, with an id or SPLIT/ID on each line. Required.", "FILE"
    )
    dry_run: bool = option(False, switch, "Show what would be removed, but change nothing.")
    workers: int | None = option(
        None, integer(1, 1024), "The number of local worker processes. Default: one for each core.", "N"
    )

    def __post_init__(self) -> None:
        if not self.ids:
            raise InputError("Say which pictures to remove, with --ids FILE.")
