"""Keeps plans fresh for the tenants whose jobs a worker runs, even if they enqueue nothing more."""

from contextlib import AsyncExitStack

from fairkiq.features.plans.evaluator import PlanEvaluator, Tenants
from fairkiq.features.policy.service import keep_in_step
from fairkiq.worker.run import Run
from fairkiq.worker.services import Service

PATIENCE = 0.1  # other tenants' jobs are in the same batch


class PlanService(Service):
    def __init__(self, plans: PlanEvaluator) -> None:
        self._plans = plans

    async def start(self, stack: AsyncExitStack) -> None:
        stack.enter_context(self._plans.caller.lent_this_loop())

    async def run(self) -> None:
        await keep_in_step(self._plans)

    def observe(self, runs: list[Run]) -> None:
        self._plans.ask_about(run.claim.lane.tenant for run in runs)

    async def before_staging(self, tenants: Tenants) -> None:
        """For the jobs that no producer of ours has seen, such as Ruby's."""
        await self._plans.aapply(tenants, PATIENCE)
