"""Refuses, at start-up, a server on which jobs would not be safe."""

from fairkiq.job.errors import ConfigError, StoreError, StoreUnavailable
from fairkiq.store.protocol import ConsumerConfig
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.connection import AsyncRedisConnection, newer_format, wrong_scheme
from fairkiq.store.redis.keys import FORMAT
from fairkiq.store.redis.scripts import RedisCommand


async def check_server(
    connection: AsyncRedisConnection, address: RedisAddress, config: ConsumerConfig
) -> None:
    name = address.name
    try:
        text = await connection.run(RedisCommand("INFO"))
    except StoreUnavailable:
        raise
    except StoreError:
        return  # managed services often deny INFO
    info = parse_info(text)

    if int((version := info.get("redis_version", "7")).partition(".")[0]) < 7:
        raise ConfigError(f"Redis at {name} is version {version}. fairkiq needs 7.0 or later.")
    mode = info.get("redis_mode") or info.get("server_mode")
    if mode == "sentinel" or (mode == "cluster" and not address.keys.are_in_one_slot):
        raise wrong_scheme(name, mode)
    policy = info.get("maxmemory_policy", "")
    if policy.startswith("allkeys") and not config.allow_eviction:
        raise ConfigError(
            f"Redis at {name} has maxmemory-policy {policy}, so it may evict jobs. Set it to "
            "noeviction, or accept lost jobs with allow_eviction."
        )


def parse_info(text: bytes) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in text.decode(errors="replace").splitlines())


def check_format(stored: int, name: str) -> None:
    if stored < FORMAT:
        raise ConfigError(
            f"Workers of an earlier fairkiq are running on Redis at {name}, and cannot read the "
            f"storage format {FORMAT} that this one writes. Stop them first. One that was killed "
            "counts until its lease expires. Producers may go on."
        )
    if stored > FORMAT:
        raise newer_format(stored, name)
