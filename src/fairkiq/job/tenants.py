"""Which tenant a job belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from fairkiq.job.errors import ArgumentError
from fairkiq.job.util import checks
from fairkiq.job.util.text import show

TenantId = str | int | UUID
TENANT_KEY = "tenant_id"


def tenant_id(name: str, value: object) -> str | None:
    """For a new job, whose tenant's id becomes a part of many keys."""
    if type(value) is str and value.isascii() and len(value) <= checks.MAX_NAME:
        return value or None
    tenant = stored_tenant_id(name, value)
    return tenant and checks.name(name, tenant)


def stored_tenant_id(name: str, value: object) -> str | None:
    """The one spelling of a tenant, so that 7 and "7" are the same. "" is no tenant."""
    if value is None or value == "":
        return None
    if isinstance(value, str):
        return str.__str__(value if value.isascii() else checks.text(name, value))
    if isinstance(value, UUID):
        return str(value)
    if not isinstance(value, int) or isinstance(value, bool) or value.bit_length() > 14_000:
        checks.refuse(name, value, "a string, an integer or a UUID")
    return str(int(value))


def some_tenant(value: object) -> str:
    tenant = stored_tenant_id("The tenant", value)
    return tenant or checks.refuse("The tenant", value, "a tenant's id")


class TenantFinder:
    """Finds the tenant among the arguments of one job."""

    def __init__(self, key: str, positional: Sequence[str]) -> None:
        self._key = key
        self._position = positional.index(key) if key in positional else None
        self._first = positional[0] if positional else None

    def find(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], surrounding: str | None
    ) -> str | None:
        key, position = self._key, self._position
        named = args[position] if position is not None and position < len(args) else kwargs.get(key)
        if named is not None and (tenant := tenant_id(key, named)):
            return tenant

        first = args[0] if args else kwargs.get(self._first or "")
        if first is None or isinstance(first, str | int) or not isinstance(first, Mapping):
            return surrounding
        tenant = tenant_id(key, first.get(key))
        if tenant and surrounding and tenant != surrounding:
            # The mapping may be a customer's own data, which must not pick another tenant.
            raise ArgumentError(
                f"The first argument has {key} {show(tenant)}, but the surrounding tenant is "
                f"{show(surrounding)}. If the switch is meant, say so with using(tenant=...)."
            )
        return tenant or surrounding
