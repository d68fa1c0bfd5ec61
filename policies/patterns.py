"""Read the globs that a policy has for callers and for targets."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from typing import NamedTuple

_GLOB_PART = r"\[!?+\]?+[^\]]*\]|."  # A set in brackets, as fnmatch finds its end, or any one character.


class _Place(NamedTuple):
    """A place in a name, and the characters that can stand there."""

    characters: str
    repeats: bool = False


def globs_in(text: str) -> list[str]:
    globs = [""]
    for part in re.findall(_GLOB_PART, text, re.DOTALL):
        if part == ",":
            globs.append("")
        else:
            globs[-1] += part
    return [glob.strip() for glob in globs]


def matcher(text: str) -> Callable[[str], object]:
    globs = globs_in(text)
    if re.search(r"[*?\[]", text):
        return re.compile("|".join(map(translate, globs))).match
    return frozenset(globs).__contains__


def _can_match(glob: str, form: list[_Place]) -> bool:
    """Walk the glob along the form, keeping every place that it could have reached."""

    def with_skips(reached: set[int]) -> set[int]:
        for number, place in enumerate(form):
            if number in reached and place.repeats:
                reached.add(number + 1)
        return reached

    reached = {0}
    for part in re.findall(_GLOB_PART, glob, re.DOTALL):
        if part == "*" and reached:
            reached = set(range(min(reached), len(form) + 1))
            continue
        choices = "".join(each for each in string.printable + part if fnmatchcase(each, part))
        reached = with_skips(
            {
                number + (not place.repeats)
                for number, place in enumerate(form)
                if number in reached and re.search(place.characters, choices)
            }
        )
    return len(form) in reached


@dataclass(frozen=True)
class Names:
    """All that a caller, or a target, can be called."""

    forms: list[list[_Place]]
    advice: str

    def has(self, name: str) -> bool:
        return not re.search(r"[*?\[]", name) and any(_can_match(name, form) for form in self.forms)

    def fault_in(self, text: str) -> str | None:
        for glob in globs_in(text):
            if not any(_can_match(glob, form) for form in self.forms):
                return f'"{glob}" can never match. {self.advice}' if glob else "A comma needs a name on each side."
        return None


def _text(text: str) -> list[_Place]:
    return [_Place(re.escape(each)) for each in text]


def _name(first: str, rest: str) -> list[_Place]:
    return [_Place(first), _Place(rest, repeats=True)]


_LABEL = _name(r"[^\W\d]", r"[\w-]")
CALLERS = Names(
    [
        _text("key:") + _name("[A-Za-z0-9]", "[A-Za-z0-9_.@-]"),
        _text("node:") + _LABEL,
        _text("user:") + _name(r"[\w.@+-]", r"[\w.@+-]"),
        _text("schedule:") + _name(r"[\w.-]", r"[\w.-]"),
    ],
    "A caller is key:NAME, node:LABEL, user:NAME or schedule:NAME, or a glob over them such as key:*. "
    "Put commas between several.",
)
TARGETS = Names(
    [_LABEL + _text(".") + _LABEL, _text("memory:") + _LABEL],
    "A target is node.capability or memory:NAME, or a glob over them such as fares.*. Put commas between several.",
)
