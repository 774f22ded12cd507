from uuid import UUID

import dramatiq
import realistic
import tally
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import SkipMessage


class Tenancy(dramatiq.Middleware):
    def before_enqueue(self, broker, message, delay):
        if not realistic.is_allowed_cached(message.args[2]):
            raise PermissionError
        message.options["request_id"] = realistic.request_id.get()

    def before_process_message(self, broker, message):
        if not realistic.is_allowed_cached(message.args[2]):
            raise SkipMessage
        realistic.request_id.set(message.options["request_id"])


dramatiq.set_broker(broker := RedisBroker(url=tally.URL))
broker.add_middleware(Tenancy())


@dramatiq.actor
def ship(order_id, order, tenant_id):
    UUID(order_id)  # its JSON brings no type back
    realistic.ship(order)


def enqueue(order_id, order, tenant_id):
    ship.send(str(order_id), order, tenant_id)


if __name__ == "__main__":
    tally.fill(single=lambda numbers: tally.singly(enqueue)(realistic.calls(numbers)))
