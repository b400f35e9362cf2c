"""fastText's enumerations, under its names. A member also equals its name as a string."""

from enum import Enum
from typing import Self

from ftkit.tasks import Loss


class _NamedCode(str, Enum):  # noqa: UP042 - StrEnum would print "hs", not "loss_name.hs"
    def __new__(cls, name: str, code: int) -> Self:
        member = str.__new__(cls, name)
        member._value_ = int(code)
        return member

    def __int__(self) -> int:
        return int(self.value)

    def __repr__(self) -> str:  # Enum's would pass the integer value to `str.__repr__`
        return f"<{self}: {self.value}>"


class loss_name(_NamedCode):
    hs = "hs", Loss.HS
    ns = "ns", Loss.NS
    softmax = "softmax", Loss.SOFTMAX
    ova = "ova", Loss.OVA


class model_name(_NamedCode):
    cbow = "cbow", 1
    skipgram = "skipgram", 2
    supervised = "supervised", 3


def get_member(enumeration: type[_NamedCode], name: str) -> str:
    """Return the member called `name`, or `name` itself if fastText has no such value."""
    return enumeration.__members__.get(name, name)
