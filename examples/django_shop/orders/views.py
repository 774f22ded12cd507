from django.db import transaction
from django.http import JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

import fairkiq
from orders.models import Order, Shop
from orders.tasks import charge


@csrf_exempt
@require_POST
def place_order(request, shop):
    try:
        with transaction.atomic(), fairkiq.tenant(shop):
            Shop.objects.get_or_create(slug=shop)
            order = Order.objects.create(shop_id=shop, total=request.POST["total"])
            charge.enqueue(order.id)
    except fairkiq.Denied:
        return JsonResponse({"error": "This shop is suspended."}, status=403)
    return JsonResponse({"order": order.id}, status=201)
