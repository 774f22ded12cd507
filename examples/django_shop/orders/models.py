from django.db import models


class Shop(models.Model):
    slug = models.SlugField(primary_key=True)
    suspended = models.BooleanField(default=False)


class Order(models.Model):
    shop = models.ForeignKey(Shop, models.CASCADE)
    total = models.DecimalField(max_digits=10, decimal_places=2)
    state = models.CharField(max_length=20, default="placed")
