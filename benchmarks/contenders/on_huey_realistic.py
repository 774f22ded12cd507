import realistic
import tally
from huey import CancelExecution, RedisHuey

huey = RedisHuey("bench", url=tally.URL, results=False)


@huey.pre_execute()
def restore_request_id(task):
    if not realistic.is_allowed_cached(task.args[2]):
        raise CancelExecution
    realistic.request_id.set(task.kwargs.pop("request_id"))


@huey.task()
def ship(order_id, order, tenant_id):
    realistic.ship(order)


def enqueue(order_id, order, tenant_id):
    """huey has no client middleware, so an app wraps the call."""
    if realistic.is_allowed_cached(tenant_id):
        ship(order_id, order, tenant_id, request_id=realistic.request_id.get())


if __name__ == "__main__":
    import on_huey_realistic as module  # huey names a task after its module

    tally.fill(single=lambda numbers: tally.singly(module.enqueue)(realistic.calls(numbers)))
