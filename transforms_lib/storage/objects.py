"""What object stores have in common: keys that are listed in order, from any point."""

import itertools
import operator
from abc import abstractmethod
from collections.abc import Iterator

from transforms_lib.storage.base import Branch, File, Store

PAGE = 1000  # keys in one answer, which is the most that either store gives
CONNECTIONS = 64  # kept open by a process, which is more than it has threads that ask at once
NO_CREDENTIALS = "No credentials were found, and without them only a public bucket can be read."
_LAST_CHARACTER = "\U0010ffff"


class SignedInError(ConnectionError):
    """A request went without credentials, and now there are some. Their service may have been busy at the start."""


class ObjectStore(Store):
    @abstractmethod
    def page(self, folder: str, after: str, size: int, token: str | None) -> tuple[list[File], str | None]:
        """One request's keys below a folder, from about the path `after`, and the token for the next, if any."""

    @abstractmethod
    def subfolders(self, folder: str) -> list[str]:
        """The names of those directly in `folder`, in any order."""

    def explore(self, branch: Branch, most: int) -> tuple[list[File], list[Branch]]:
        listed = self._within(branch, PAGE)
        files = list(itertools.islice(listed, most))
        # S3's directory buckets list in no order, so they have no ranges to share out.
        if len(files) < most or any(one.path > other.path for one, other in itertools.pairwise(files)):
            return [*files, *listed], []
        return files, list(self._cut(branch._replace(after=files[-1].path), files[-2 - most // 10].path))

    def _within(self, branch: Branch, size: int) -> Iterator[File]:
        token = None
        while True:
            files, token = self.retried(self.page, branch.folder, branch.after, size, token)
            for file in files:
                if branch.until is not None and file.path > branch.until:
                    return
                if file.path > branch.after and not file.path.endswith("/"):
                    yield file
            if not token:
                return

    def _cut(self, rest: Branch, recent: str) -> Iterator[Branch]:
        """Ranges that adjoin, so no key is missed however the keys are spelt.

        Each ends with the keys of one prefix, which is shorter the further they are from those just listed.
        After 00123, that might be the rest of 001, then 002 to 009, 01 to 09, and 1 to 9.
        """
        last = rest.after
        finest = _shared_length(recent, last)
        while following := next(self._within(rest, 1), None):
            shared = min(finest, _shared_length(last, following.path))
            until = max(following.path[: shared + 1] + _LAST_CHARACTER, following.path)
            if rest.until is not None and until >= rest.until:
                yield rest
                return
            yield rest._replace(until=until)
            rest = rest._replace(after=until)


def _shared_length(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(operator.eq, one, other)))
