"""Search text for a regular expression, in a time that no text can blow up.

`re` backtracks: on one long word, a pattern for e-mail addresses takes minutes and holds the GIL. So a pattern is
rewritten for Rust's `regex`, which comes with Pydantic and takes linear time. What that cannot express, such as a
look-around or a back-reference, goes to a backtracking engine that can be stopped.
"""

import functools
import re
import sys
import time
from array import array
from collections.abc import Sequence
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

_BASE_SECONDS = 0.25
_SECONDS_A_CHARACTER = 0.25e-6
_SECONDS_A_TEXT = 10e-6
_PAST_CASED = 0x1F000  # No character from here on has a case.
_SURROGATES = range(0xD800, 0xE000)
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w", "NOT_DIGIT": r"\D", "NOT_SPACE": r"\S", "NOT_WORD": r"\W"}


class _NotLinear(Exception):
    pass


class Pattern:
    def __init__(self, pattern: re.Pattern[str]) -> None:
        self.text, self._flags = pattern.pattern, pattern.flags
        self._linear: SchemaValidator | None
        try:
            rewritten = _sequence(_parser.parse(self.text, self._flags), self._flags, is_last=True)
            self._linear = SchemaValidator(core_schema.str_schema(pattern=rewritten, regex_engine="rust-regex"))
        except (_NotLinear, SchemaError):  # The latter if its automaton would be too large.
            self._linear = None

    def is_in(self, texts: Sequence[str]) -> bool:
        """Raises `TimeoutError` if it has to backtrack, and takes far longer than it takes to read the texts."""
        if self._linear and all(map(_is_unicode, texts)):
            return any(map(self._linear.isinstance_python, texts))
        seconds = _BASE_SECONDS + len(texts) * _SECONDS_A_TEXT + sum(map(len, texts)) * _SECONDS_A_CHARACTER
        search, deadline = self._backtracking.search, time.process_time() + seconds
        return any(search(text, timeout=max(deadline - time.process_time(), 1e-6)) for text in texts)

    @functools.cached_property
    def _backtracking(self) -> Any:
        import regex

        flags = sum(regex.RegexFlag[flag.name or ""] for flag in re.RegexFlag(self._flags))
        return regex.compile(self.text, flags | regex.VERSION0)


def _is_unicode(text: str) -> bool:
    """Rust takes no text with half of a surrogate pair in it, which would then pass for one that does not match."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _sequence(nodes: Any, flags: int, *, is_last: bool) -> str:
    """Rewrite what `re` has parsed. It `is_last` if nothing in the pattern can follow it."""
    return "".join(
        _node(kind.name, value, flags, is_last=is_last and place == len(nodes))
        for place, (kind, value) in enumerate(nodes, 1)
    )


def _node(kind: str, value: Any, flags: int, *, is_last: bool) -> str:
    match kind:
        case "LITERAL" if not flags & re.IGNORECASE or value >= _PAST_CASED:
            return _escaped(value)
        case "LITERAL":
            return _characters(_escaped(value), flags, _PAST_CASED)
        case "NOT_LITERAL":
            return _characters(f"[^{_escaped(value)}]", flags)
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else "."
        case "IN":
            return _characters(f"[{''.join(_member(each.name, detail) for each, detail in value)}]", flags)
        case "BRANCH":
            return f"(?:{'|'.join(_sequence(each, flags, is_last=is_last) for each in value[1])})"
        case "SUBPATTERN":
            _, added, removed, nodes = value
            inherited = flags & ~(re.ASCII | re.UNICODE) if added & (re.ASCII | re.UNICODE) else flags
            return _sequence(nodes, (inherited | added) & ~removed, is_last=is_last)
        case "MAX_REPEAT" | "MIN_REPEAT":  # Greed decides what is matched, but not whether anything is.
            least, most, nodes = value
            return (
                f"(?:{_sequence(nodes, flags, is_last=False)}){{{least},{'' if most == _parser.MAXREPEAT else most}}}"
            )
        case "AT":
            return _anchor(value.name, flags, is_last=is_last)
    raise _NotLinear


def _anchor(kind: str, flags: int, *, is_last: bool) -> str:
    match kind:
        case "AT_BEGINNING" | "AT_END" if flags & re.MULTILINE:
            return "(?m:$)" if kind == "AT_END" else "(?m:^)"
        case "AT_BEGINNING" | "AT_BEGINNING_STRING":
            return r"\A"
        case "AT_END_STRING":
            return r"\z"
        case "AT_END" if is_last:
            return r"\n?\z"
        case "AT_BOUNDARY":
            return r"(?-u:\b)" if flags & re.ASCII else r"\b"
    raise _NotLinear


def _member(kind: str, value: Any) -> str:
    match kind:
        case "NEGATE":
            return "^"
        case "LITERAL":
            return _escaped(value)
        case "RANGE":
            return "-".join(map(_escaped, value))
    return _CATEGORIES[value.name.removeprefix("CATEGORY_")]


def _escaped(code: int) -> str:
    return f"\\U{code:08x}"


@functools.cache
def _characters(source: str, flags: int, end: int = sys.maxunicode + 1) -> str:
    r"""List the characters that `re` takes `source` to mean, as engines differ on `\w`, `\s` and case."""
    runs = re.compile(f"{source}+", flags & (re.IGNORECASE | re.ASCII))
    spans = [
        run.span()
        for bounds in ((0, _SURROGATES.start), (_SURROGATES.stop, end))
        for run in runs.finditer(_every_character(), *bounds)
    ]
    if not spans:
        raise _NotLinear
    return f"[{''.join(f'{_escaped(first)}-{_escaped(past - 1)}' for first, past in spans)}]"


@functools.cache
def _every_character() -> str:
    return array("I", range(sys.maxunicode + 1)).tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")
