"""How much two chat requests have in common, without asking the server to render either."""

import hashlib
from itertools import takewhile

from msgspec import Struct

from kthulu.protocol.encoding import encoded
from kthulu.protocol.messages import Json

TEMPLATE_FIELDS = ("tools", "chat_template_kwargs", "reasoning_effort")
"""A chat template reads these fields, beside the messages."""


class PrefixHashes(Struct, frozen=True):
    """Cumulative hashes of a request: one for the fixed prefix, one for each later message."""

    marks: tuple[str, ...]
    sizes: tuple[int, ...]
    """Each hash covers this many bytes of JSON."""

    @property
    def size(self) -> int:
        return self.sizes[-1]

    @property
    def prefix(self) -> "PrefixHashes":
        return PrefixHashes(self.marks[:1], self.sizes[:1])

    def shared(self, other: "PrefixHashes") -> int:
        """Return how many leading hashes the two have in common."""
        pairs = zip(self.marks, other.marks, strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))

    def reusable(self, wanted: "PrefixHashes", *, rewinds: bool) -> int:
        """Return how many bytes of `wanted` need no reading, given this request's cache.

        A model that cannot rewind goes back only to a checkpoint, and those lie near the end.
        """
        shared = self.shared(wanted)
        whole = shared == len(self.marks)
        near = shared > 1 and shared >= len(self.marks) - 2
        return self.sizes[shared - 1] if shared and (rewinds or whole or near) else 0


def system_messages(body: Json) -> list[Json]:
    return list(takewhile(lambda m: m.get("role") in ("system", "developer"), body["messages"]))


def hash_request(body: Json, identity: str) -> PrefixHashes:
    """Hash a chat request. `identity` stands for all else that a cache depends on."""
    system, running = system_messages(body), hashlib.blake2b(identity.encode(), digest_size=12)
    marks, sizes, size = [], [], 0
    for part in ([system, *map(body.get, TEMPLATE_FIELDS)], *body["messages"][len(system) :]):
        running.update(data := encoded(part))
        marks.append(running.hexdigest())
        sizes.append(size := size + len(data))
    return PrefixHashes(tuple(marks), tuple(sizes))
