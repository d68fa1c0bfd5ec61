"""The change that counts a child or a model call against the budgets above a step."""

from typing import TYPE_CHECKING, Any

from atfgraph.errors import BudgetExceeded
from runs.engine.change import DONE, Fenced
from runs.engine.grants import Grant
from runs.engine.statement import sql

if TYPE_CHECKING:
    from runs.engine.service import Service


class Spend(Fenced):
    statement = sql("spend_budget")

    def __init__(
        self, service: "Service", grant: Grant, key: str, what: str, *, is_model_call: bool, is_priced: bool = True
    ) -> None:
        super().__init__(service, grant)
        self.key, self.generation, self.budgets = f"spent:{key}", grant.generation, grant.lineage.budgets
        self.what, self.is_model_call, self.is_priced = what, is_model_call, is_priced
        self.subject = grant.step_id + self.key

    def applied(self, row: Any) -> None:
        if row.problem == "unpriced":
            raise BudgetExceeded.unknown_cost(self.what, is_priced=self.is_priced)
        if row.problem:
            raise BudgetExceeded.spent(self.what, row.problem)
        self.answer(DONE)
