"""Which columns of a table hold the users, the items, the values and the times."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tritonmf.data.times import look_like_times

# A column's name or its position from 0. None finds the column, and False goes without it.
Choice = str | int | None

ROLES = ("user", "item", "value", "time")


def _id_names(*groups: str) -> tuple[frozenset[str], ...]:
    """Each group of nouns with an id suffix, then bare, then as names."""
    suffixes = (
        ("id", "ids", "idx", "index", "key", "no", "number", "code", "hash", "uuid", "sha1"),
        ("", "s"),
        ("name", "title"),
    )
    return tuple(
        frozenset(noun + suffix for noun in group.split() for suffix in endings)
        for group in groups
        for endings in suffixes
    )


def _names(*groups: str) -> tuple[frozenset[str], ...]:
    return tuple(frozenset(group.split()) for group in groups)


# For each role, sets of names from the most telling to the least, in the form that `plain` gives.
USUAL_NAMES = {
    "user": (
        *_id_names(
            "user", "customer cust client member reviewer visitor account listener reader viewer player"
        ),
        *_id_names("buyer shopper subscriber person profile", "session playlist"),
        *_names("uid u", "row rows rowid"),
    ),
    "item": (
        *_id_names(
            "item", "movie film product book song track article game video anime joke recipe business"
        ),
        *_id_names(
            "venue location place poi course content post news app show beer stock", "album", "artist"
        ),
        *_names("sku asin isbn", "parentasin", "iid i", "title", "col cols column columns colid"),
    ),
    "value": _names(
        "rating ratings value values",
        "userrating bookrating movierating starrating stars overall score",
        "plays playcount listens listencount count counts weight confidence strength val",
        "clicks clickcount views viewcount purchases purchasecount checkins visits",
        "quantity qty frequency playtime hours",
        "label preference click rate r",
    ),
    "time": _names(
        "timestamp timestamps unixtime unixtimestamp unixreviewtime timestampms ts",
        "datetime eventtime eventtimestamp createdat ratedat playedat",
        "date eventdate ratingdate reviewdate orderdate purchasedate invoicedate",
        "time times",
    ),
}


@dataclass(frozen=True)
class Roles:
    """The position of each role's column."""

    user: int
    item: int
    value: int | None
    time: int | None

    def positions(self) -> dict[str, int]:
        """The roles that have a column."""
        return {role: position for role in ROLES if (position := getattr(self, role)) is not None}

    def report(self, labels: Sequence[str]) -> str:
        """One line on the columns used and ignored."""
        used = self.positions()
        line = ", ".join(f"{role}={labels[position]}" for role, position in used.items())
        if self.value is None:
            line += "; no values"
        ignored = [label for position, label in enumerate(labels) if label and position not in used.values()]
        return line + ("; ignored: " + ", ".join(ignored) if ignored else "")


def plain(name: str) -> str:
    """A name without case, punctuation, a bracketed unit or RecBole's type: `User_ID:token` is `userid`."""
    return re.sub(r":(token|float)(_seq)?$|(?<=.)[(\[].*[)\]]$|[\W_]", "", name.strip().casefold())


def is_usual(name: str) -> bool:
    """Whether this is a usual name for one of the roles."""
    name = plain(name)
    return any(name in names for groups in USUAL_NAMES.values() for names in groups)


def by_name(names: Sequence[str], choices: dict[str, Choice]) -> Roles:
    """The roles under a header. A column with an unfamiliar name is used only when it is chosen."""
    found = _chosen(choices, lambda role, choice: _position(role, choice, names))
    for role in ROLES:
        if role not in found:
            found[role] = _usual_column(role, names, set(found.values()))
    return _complete(found, f"among the columns {', '.join(map(repr, names))}")


def by_position(columns: list[list[str]], choices: dict[str, Choice]) -> Roles:
    """The roles without a header, given each column's first cells: user, item, value, time.

    A column of times is never taken for the values.
    """
    from tritonmf.data.dates import is_date
    from tritonmf.data.numerals import is_number

    width = len(columns)
    found = _chosen(choices, lambda role, choice: _position(role, choice, [""] * width))
    free = [position for position in range(width) if position not in found.values()]
    for role in ("user", "item"):
        if role not in found:
            found[role] = place = free.pop(0) if free else None
            if place is not None and columns[place] and all(map(is_date, columns[place][:20])):
                raise ValueError(
                    f"Column {place} holds dates, not {role}s. Give user= and item= as positions."
                )
    times = [position for position in free if look_like_times(columns[position][:20])]
    others = [position for position in free if position not in times]
    if (
        width == 4
        and others[-1:] == [3]
        and (2 in others or found.get("value") == 2)
        and all(map(is_number, columns[3]))
    ):
        times.append(others.pop())
    found.setdefault("value", others[0] if others else None)
    found.setdefault("time", times[0] if times else None)
    return _complete(found, f"in a table of {width} column{'s' if width != 1 else ''}")


def _chosen(choices: dict[str, Choice], locate: Callable[[str, str | int], int]) -> dict[str, int | None]:
    found: dict[str, int | None] = {}
    for role, choice in choices.items():
        if choice is False and role in ("value", "time"):
            found[role] = None
        elif isinstance(choice, bool) or not isinstance(choice, str | int | None):
            raise TypeError(f"{role}= takes a column's name or position, not {choice!r:.60}.")
        elif choice is not None:
            position = locate(role, choice)
            if twin := next((other for other in found if found[other] == position), None):
                raise ValueError(f"{twin}= and {role}= name the same column.")
            found[role] = position
    return found


def _position(role: str, choice: str | int, names: Sequence[str]) -> int:
    if isinstance(choice, str):
        exact = [position for position, name in enumerate(names) if name == choice]
        alike = [position for position, name in enumerate(names) if plain(name) == plain(choice) != ""]
        if len(matches := exact or alike) == 1:
            return matches[0]
        if matches:
            raise ValueError(f"Several columns are named {choice!r}. Give {role}= a position, from 0.")
    if str(choice).isdecimal() and int(choice) < len(names):
        return int(choice)
    if any(names):
        raise ValueError(f"{role}={choice!r} is not among the columns {', '.join(map(repr, names))}.")
    raise ValueError(f"{role}={choice!r}: there is no header, so give a position from 0 to {len(names) - 1}.")


def _usual_column(role: str, names: Sequence[str], taken: set[int | None]) -> int | None:
    for usual in USUAL_NAMES[role]:
        matches = [place for place, name in enumerate(names) if plain(name) in usual and place not in taken]
        if len(matches) > 1:
            listed = " and ".join(repr(names[position]) for position in matches)
            raise ValueError(f"The columns {listed} could each hold the {role}s. Choose one with {role}=.")
        if matches:
            return matches[0]
    return None


def _complete(found: dict[str, int | None], where: str) -> Roles:
    user, item = found["user"], found["item"]
    if user is None or item is None:
        missing = [role for role in ("user", "item") if found[role] is None]
        options = " and ".join(f"{role}=" for role in missing)
        raise ValueError(f"Found no {' or '.join(missing)} column {where}. Choose with {options}.")
    return Roles(user, item, found["value"], found["time"])
