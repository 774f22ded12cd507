from uuid import UUID

import realistic
import tally

from fairkiq import App

app = App(url=tally.URL)
app.tenant_policy(lambda request: realistic.is_allowed(request.tenant))


@app.client_middleware.add
def send_request_id(job):
    job.custom["request_id"] = realistic.request_id.get()
    yield


@app.worker_middleware.add
def restore_request_id(job):
    realistic.request_id.set(job.custom["request_id"])
    yield


@app.job
def ship(order_id: UUID, order: dict, tenant_id: str):
    realistic.ship(order)


@app.job
async def async_ship(order_id: UUID, order: dict, tenant_id: str):
    realistic.ship(order)


def in_bulk(job):
    return lambda numbers: app.enqueue_many(job.bind(*args) for args in realistic.calls(numbers))


if __name__ == "__main__":
    tally.fill(
        single=lambda numbers: tally.singly(ship.enqueue)(realistic.calls(numbers)),
        bulk=in_bulk(ship),
        bulk_async=in_bulk(async_ship),
    )
