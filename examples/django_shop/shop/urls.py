from django.contrib import admin
from django.urls import include, path
from orders import views

urlpatterns = [
    path("admin/", admin.site.urls),
    path("jobs/", include("fairkiq.contrib.django.urls")),
    path("<slug:shop>/orders", views.place_order),
]
