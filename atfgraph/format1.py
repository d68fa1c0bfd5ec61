"""Go on with steps that were stored in format 1, which had no tape. Nothing else knows of that format.

Their calls were stored under digests that cannot be made again without running the handler, so no migration can
convert them. Such a step, and its retries, keep naming their calls in that way. Its records of the order of outcomes
become the start of its tape.
"""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from hashlib import blake2b
from typing import Any

import msgspec
import orjson
from xxhash import xxh3_128_digest

from atfgraph.attempt.attempt import Attempt
from atfgraph.attempt.effect import Effect, observed_error, observed_value
from atfgraph.attempt.reads import Read
from atfgraph.controls.lookup import Lookup
from atfgraph.effects.additions import Additions
from atfgraph.effects.child import ChildCall, ChildResult, DetachedChild, Skipped
from atfgraph.effects.join import Join
from atfgraph.effects.memory import MemoryUse
from atfgraph.effects.model import ModelCall
from atfgraph.effects.once import Once
from atfgraph.effects.progress import ProgressReport
from atfgraph.effects.usage import OutsideUsage
from atfgraph.effects.wait import Wait
from atfgraph.errors import WaitTimeout
from atfgraph.handle import SentSignal
from atfgraph.replay.entries import Called, Delivered
from atfgraph.replay.history import History
from atfgraph.replay.keys import digest
from atfgraph.replay.tape import Tape
from atfgraph.wire import frames, payload
from atfgraph.wire.ids import derived_id
from atfgraph.wire.waits import Child

_SORTED = payload.AS_MSGSPEC | orjson.OPT_SORT_KEYS


def _plain(value: Any) -> Any:
    """What was written then of a value that msgspec does not know."""
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, msgspec.Raw):
        return msgspec.json.decode(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError


_builtin = partial(msgspec.to_builtins, enc_hook=_plain, order="deterministic")


def took_text_as_bytes(attempt: Attempt) -> bool:
    """Its input was not written as base64, and its calls are named by the bytes that it got then."""
    return attempt.stored.format == 1


def adopt(attempt: Attempt) -> None:
    """Call it before the handler starts."""
    step = _Step(attempt)
    history = attempt.stored.history
    assert history
    if history.last_segment is None:
        segments: dict[str, bytes] = {}
        step.write_tape(Tape(segments.__setitem__))
        for name, segment in segments.items():
            attempt.store_tape(name, segment)
        earlier_calls = history.earlier_calls
        history = attempt.stored.history = History(segments.values())
        history.earlier_calls = earlier_calls
    history.has_timers = not (step.order or step.given_up)
    attempt.adapt = step.adapt


class _Step:
    def __init__(self, attempt: Attempt) -> None:
        self._task, self._children = attempt.task, attempt.stored.children
        self._records = {key: record.value for key, record in attempt.stored.records.items()}
        self._kinds = {key: record.kind for key, record in attempt.stored.records.items()}
        self.given_up = {key.removeprefix("given up:") for key in self._records if key.startswith("given up:")}
        self._additions = {key.rpartition(".")[0] for key, kind in self._kinds.items() if kind == "addition"}
        marks = [value for key, value in self._records.items() if key.startswith("progress:")]
        self._reported = Counter[str](payload.decode(marks[-1]) if marks else {})
        # A join is replayed from its verdict, so neither that nor its timer comes in its turn.
        skipped = {key for key, value in self._records.items() if bytes(value).startswith(b'{"outcomes":')}
        skipped |= {child.wait_key or "" for child in self._children.values() if _is_join_timer(child)}
        orders = (payload.decode(self._records[key]) for key, kind in self._kinds.items() if kind == "order")
        self.order = [[self._id(key) for key in group if key not in skipped] for each in orders for group in each]
        self._ordered = {each for group in self.order for each in group}
        self._sleeps = {key: each for key, each in self._children.items() if each.target == "sleep" and each.expected}
        self._counts = Counter[str]()
        self._stretches: dict[str, str] = {}  # By the key of each body: what its calls were named under.
        self._last: Effect | None = None
        self._is_racing = False

    def _id(self, key: str) -> str:
        return derived_id(self._task.idempotency_key, key)

    def write_tape(self, tape: Tape) -> None:
        expected = {}
        if self._task.woken:
            children = (each for each in self._children.values() if each.expected and not _is_join_timer(each))
            expected = {
                each.idempotency_key: ("child" if "." in each.target else each.target, each.target) for each in children
            }
            for key, kind in self._kinds.items():
                if kind in ("model", "held_model") and not key.startswith("~") and key not in self.given_up:
                    expected[self._id(key)] = "model", ""

        def add_call(content: str) -> None:
            kind, name = expected.get(content, ("", ""))
            tape.add(Called(content, 1, kind, name if kind == "child" else "", None, is_optional=not kind))

        for group in filter(None, self.order):
            for content in group:
                add_call(content)
            tape.add(Delivered([f"{content}.1" for content in group]))
        for content in expected:
            if content not in self._ordered:
                add_call(content)
        tape.save()

    def adapt(self, effect: Effect) -> None:
        stretch = self._stretches.get(effect.scope.effect.key, "") if effect.scope else ""
        key = self._key_of(effect, stretch)
        if key is None:  # It was not recorded, so the tape may lack it.
            effect.is_optional = True
            if isinstance(effect, Lookup):
                effect.own_key = stretch + "cache" + digest(effect.spelling)
                self._stretches[effect.own_key] = effect.own_key
            return
        effect.own_key, self._stretches[key] = key, stretch + key
        if isinstance(effect, Join):
            effect.is_optional = True
            effect.timer_name = payload.decode(
                self._records.get(f"{key}:timer") or payload.encode(effect.timer_name, "")
            )
            return
        effect.content, effect.similar = self._id(key), effect.similar and digest(effect.similar.encode())
        is_stored = key in self._records or key in self._additions or effect.content in self._children
        effect.is_optional |= is_stored or isinstance(effect, SentSignal | ChildResult) or key in self.given_up
        if observed := self._observed(effect, key):
            effect.observed, effect.is_optional = observed, True
        if key in self.given_up:  # Its timer was not recorded, so it has to run out again.
            setattr(effect, "read_too_far" if isinstance(effect, ModelCall) else "start", lambda: None)
        if self.order and not effect.scope:
            self._note_order(effect)

    def _note_order(self, effect: Effect) -> None:
        """The order of outcomes was recorded from the first time that two calls were open.

        Before that, an outcome need not wait for its turn. After it, one that is not in the order follows all that are.
        """
        is_refused = isinstance(effect, ChildCall) and effect.observed is not None
        if is_refused or isinstance(effect, DetachedChild | ProgressReport | OutsideUsage | SentSignal):
            effect.is_unordered = True  # These were never in it.
            return
        racing = [self._last] if self._last and self._last.on_finish else []
        self._is_racing |= bool(racing) or effect.content in self._ordered
        effect.is_unordered, self._last = True, None if self._is_racing else effect
        for each in (*racing, effect) if self._is_racing else ():
            each.is_unordered = each.is_optional = False

    def _key(self, stretch: str, *parts: bytes, peek: bool = False) -> str:
        name = digest(stretch.encode(), *parts)
        self._counts[name] += not peek
        return f"{'~' * bool(stretch)}{name}.{self._counts[name] + peek}"

    def _key_by_place(self, stretch: str, *parts: bytes, given: bytes) -> str:
        name = digest(given).encode()
        if before := self._records.get(self._key(stretch, b"place", *parts)):
            key = self._key(stretch, *parts, name, peek=True)
            if key not in self._records and key not in self._additions:
                name = payload.decode(before).encode()
        return self._key(stretch, *parts, name)

    def _key_of(self, effect: Effect, stretch: str) -> str | None:
        key = partial(self._key, stretch)
        match effect:
            case Skipped():
                return self._key_of(effect.call, stretch)
            case ChildCall(request=request):
                version = (request.version or "").encode()
                return effect.own_key or key(b"call", request.target.encode(), version, _likeness(effect.input))
            case ChildResult():
                return key(b"result", effect.child_key.encode())
            case Wait():
                return self._key_of_wait(effect, key)
            case Join():
                for member in effect.members:
                    member.own_key = self._key_of(member, stretch)
                return key(b"join", effect.name.encode(), *(each.key.encode() for each in effect.members))
            case Once(args=args, kwargs=kwargs) if args or kwargs:
                given = map(_likeness, (*args, *sorted(kwargs), *(kwargs[each] for each in sorted(kwargs))))
                return self._key_by_place(stretch, b"once", effect.name.encode(), given=b"\0".join(given))
            case Once():
                return key(b"once", effect.name.encode())
            case MemoryUse(request=request):
                asked = f"{request.action} {effect.place} {effect.value if request.action == 'incr' else ''}".encode()
                if request.action == "append":
                    return self._key_by_place(stretch, b"memory", asked, given=_likeness(effect.value))
                return key(b"memory", asked)
            case ModelCall(question=question):
                model = question.provider.model_name() if question.is_own_provider else question.model
                schema = getattr(question.schema, "__name__", "")
                whole = _likeness((model, question.messages, schema, question.tools, question.options))
                return key(b"model", xxh3_128_digest(whole))
            case Read(name="memory" | "discover"):
                asked = effect.asked.encode() if effect.name == "memory" else payload.to_json(effect.asked)
                return key(effect.name.encode(), asked)
            case ProgressReport():
                return key(b"progress", _likeness(effect.data))
            case OutsideUsage():
                return key(b"usage", effect.figures)
            case SentSignal(request=request):
                return key(b"signal", request.step_id.encode(), request.name.encode())
        return None

    def _key_of_wait(self, wait: Wait, key_for: Callable[..., str]) -> str:
        request = wait.request
        asked = str(wait.seconds).encode() if request.kind == "sleep" else _likeness(wait.data)
        key = key_for(request.kind.encode(), request.name.encode(), asked, *map(str.encode, request.approvers))
        is_known = self._sleeps.pop(self._id(key), None) or key in self.given_up or self._id(key) in self._children
        if request.kind == "sleep" and not (is_known or request.name or wait.scope):
            for each, child in self._sleeps.items():  # Its length was worked out again.
                if child.wait_key and not _is_join_timer(child):
                    del self._sleeps[each]
                    return child.wait_key
        return key

    def _observed(self, effect: Effect, key: str) -> str | None:
        """Return what the tape would have kept."""
        value, refusal = self._records.get(key), self._records.get(f"refused:{key}")
        if isinstance(effect, MemoryUse):
            refusal = refusal or self._records.get(f"refused:{key}.0@{Additions.tag(effect.place)}")
        if refusal := value if isinstance(effect, ChildCall) else refusal:
            return observed_error(frames.error_from(*msgspec.json.decode(refusal, type=tuple[int, msgspec.Raw])))
        if isinstance(effect, ProgressReport) and not effect.scope:
            self._reported[shape := blake2b(effect.shape, digest_size=6).hexdigest()] -= 1
            return observed_value(b"null") if self._reported[shape] >= 0 else None
        if value and isinstance(effect, ChildResult):
            return observed_error(WaitTimeout(payload.decode(value), step_id=effect.step_id))
        is_read = isinstance(effect, Read) or (isinstance(effect, MemoryUse) and effect.request.action == "get")
        return observed_value(bytes(value)) if value and is_read else None


def _is_join_timer(child: Child) -> bool:
    return child.target == "sleep" and bool(child.prompt)


def _likeness(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _opened, _SORTED)
    except TypeError:  # An integer past 64 bits, or something that only a serialiser of the user's can write.
        pass
    try:
        text = msgspec.json.encode(value, enc_hook=_plain)
        json.dumps(msgspec.to_builtins(value, enc_hook=_plain, str_keys=True), allow_nan=False)
        return msgspec.json.encode(msgspec.json.decode(text), order="sorted")
    except (TypeError, ValueError, RecursionError):
        return type(value).__qualname__.encode()


def _opened(value: Any, leaf: Callable[[Any], Any] = _builtin) -> Any:
    """A set has another order in each process, so whatever may hold one is opened without turning it into a list."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=partial(orjson.dumps, default=partial(_opened, leaf=leaf), option=_SORTED))
    if isinstance(value, tuple):
        return list(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump_json"):
        return orjson.Fragment(orjson.dumps(value.model_dump(by_alias=True), _opened_in_model(), _SORTED))
    return leaf(value)


@cache
def _opened_in_model() -> Callable[[Any], Any]:
    """A dump keeps its sets, but also its URLs and the like, which only Pydantic can write."""
    from pydantic_core import to_jsonable_python

    return partial(_opened, leaf=to_jsonable_python)
