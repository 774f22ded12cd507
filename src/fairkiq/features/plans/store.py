"""Plans as Redis keeps them; see lua/lib/rules.lua of the limits."""

from typing import TYPE_CHECKING

from msgspec import structs

from fairkiq.features.plans.plan import Plan
from fairkiq.job.arguments.codec import encode
from fairkiq.job.limit import dump_rule, load_rule
from fairkiq.job.util.text import escape
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient


class PlanStore:
    feature = "tenant_plan"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts

    def set_plan(self, tenant: str, plan: Plan, version: int) -> bool:
        """False if the tenant has been invalidated since `version`, so that this may be stale."""
        terms = {name: one for name, one in structs.asdict(plan).items() if one is not None}
        text = encode(dump_rule(terms)) if terms else b""
        request = self._scripts.set_plan.request(text, tenant=escape(tenant), version=version)
        return bool(self._run(request))

    def forget_plans(self) -> int:
        return int(self._run(self._scripts.forget_plans()))

    def plans_of(self, *tenants: str) -> list[Plan | None]:
        read = RedisCommand("HMGET", self._scripts.keys.plans, *map(escape, tenants))
        return [one and Plan(**load_rule(one)) for one in (self._run(read) if tenants else ())]
