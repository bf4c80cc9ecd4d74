"""What a caller can say about a file."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

from tritonmf.data.roles import ROLES, Choice


@dataclass(frozen=True)
class Options:
    """The arguments of `read`. None leaves a thing to be found from the file."""

    user: Choice = None
    item: Choice = None
    value: Choice = None
    time: Choice = None
    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f'decimal must be "." or ",", not {self.decimal!r}.')
        for name in ("header", "dayfirst"):
            if not isinstance(getattr(self, name), bool | None):
                raise TypeError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        if self.separator is not None and (
            not isinstance(self.separator, str) or not self.separator or set(self.separator) & set('"\r\n')
        ):
            raise ValueError(f"separator must be the text between two fields, not {self.separator!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"There is no encoding {self.encoding!r}.") from None

    @property
    def choices(self) -> dict[str, Choice]:
        """The column asked for in each role."""
        return {role: getattr(self, role) for role in ROLES}
