"""Budgets, for steps that run with no server."""

from atfgraph.errors import BudgetExceeded
from atfgraph.wire.usage import Budget, CallUsage


class Purse:
    def __init__(self, limits: Budget) -> None:
        self._limits = limits
        self._spent: dict[str, float] = {"tokens": 0, "cost": 0, "model_calls": 0, "steps": 1}
        self._is_priced = True

    @staticmethod
    def spend(purses: list["Purse"], what: str, *, is_model_call: bool, is_priced: bool = True) -> None:
        counted = "model_calls" if is_model_call else "steps"
        for purse in purses:
            if purse._limits.cost is not None and not (is_priced and purse._is_priced):
                raise BudgetExceeded.unknown_cost(what, is_priced=is_priced)
            for name in ("tokens", "cost", counted):
                spent, limit = purse._spent[name], getattr(purse._limits, name)
                if limit is not None and (spent > limit or (spent == limit and (is_model_call or name == counted))):
                    share = f"${spent:g} of ${limit:g}" if name == "cost" else f"{spent} of {limit} {name}"
                    raise BudgetExceeded.spent(what, share.replace("_", " "))
        for purse in purses:
            purse._spent[counted] += 1

    def charge(self, usage: CallUsage) -> None:
        self._spent["tokens"] += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        self._spent["cost"] += usage.cost or 0
        self._is_priced &= usage.cost is not None or usage.cut_off
