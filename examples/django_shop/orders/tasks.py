from fairkiq.contrib.django import app
from orders.models import Order, Shop


@app.tenant_policy(ttl=30)
def may_work(request) -> bool:
    return not Shop.objects.filter(slug=request.tenant, suspended=True).exists()


@app.job(retry=5)
def charge(order_id: int) -> None:
    order = Order.objects.get(id=order_id)  # it is there, since the enqueue waited for the commit
    order.state = "paid"
    order.save()
    send_receipt.enqueue(order_id)


@app.job
async def send_receipt(order_id: int) -> None:
    await Order.objects.filter(id=order_id).aupdate(state="confirmed")
