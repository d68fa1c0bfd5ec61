"""Say how many of a join's calls must succeed."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from atfgraph.errors import AtfgraphError

PolicyName = Literal["all_required", "allow_optional_failures", "first_success", "quorum"]
PolicySpec = PolicyName | Mapping[str, Any]
_NAMES = get_args(PolicyName)


class BadJoin(AtfgraphError, ValueError):
    code = "bad_join"


@dataclass(frozen=True, slots=True)
class JoinPolicy:
    name: str
    min_success: int = 1

    @classmethod
    def of(cls, spec: PolicySpec, min_success: int | None = None) -> "JoinPolicy":
        given: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"type": spec}
        name, min_success = given.pop("type", None), given.pop("min_success", min_success)
        if name not in _NAMES:
            near = difflib.get_close_matches(str(name), _NAMES, 1)
            hint = f'Did you mean "{near[0]}"?' if near else f"Use one of: {', '.join(_NAMES)}."
            raise BadJoin(f"{name!r} is not a join policy. {hint}")
        if given or (name != "quorum" and min_success is not None):
            raise BadJoin(f"The join policy {name} does not take {next(iter(given), 'min_success')}.")
        if name == "quorum" and (type(min_success) is not int or min_success < 1):
            raise BadJoin('A quorum needs a whole number from 1 up, as in {"type": "quorum", "min_success": 2}.')
        return cls(name, min_success or 1)

    def __str__(self) -> str:
        return f"quorum of {self.min_success}" if self.name == "quorum" else self.name

    def needed(self, count: int) -> int:
        if self.name == "all_required":
            return count
        return min(count, 1) if self.name == "allow_optional_failures" else self.min_success

    def check(self, count: int) -> None:
        if self.needed(count) > count:
            raise BadJoin(f"A join with the policy {self} cannot be met by {count}.")

    def is_certain(self, count: int, succeeded: int, failed: int) -> bool:
        if self.name == "allow_optional_failures":
            return succeeded + failed == count
        return succeeded >= self.needed(count) or count - failed < self.needed(count)
