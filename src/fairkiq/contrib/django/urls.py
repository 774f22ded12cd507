"""The dashboard, for staff: `path("jobs/", include("fairkiq.contrib.django.urls"))`."""

from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpResponse
from django.urls import NoReverseMatch, re_path, reverse
from django.views.decorators.csrf import csrf_exempt

from fairkiq.contrib.django.conf import configured_app, options
from fairkiq.web import Dashboard, Request, http


def is_staff(request: Request) -> bool:
    user = request.native.user
    return bool(user.is_active and user.is_staff)


def dashboard(request: Any, page: str) -> Any:
    if not request.user.is_authenticated:
        try:
            return redirect_to_login(request.get_full_path(), reverse("admin:login"))
        except NoReverseMatch:
            return redirect_to_login(request.get_full_path())

    asked = Request(
        request.method,
        request.path.removesuffix(page).rstrip("/"),
        f"/{page}",
        request.META.get("QUERY_STRING", ""),
        {name.lower(): value for name, value in request.headers.items()},
        request.META.get("REMOTE_ADDR", ""),
        request.is_secure(),
        request,
    )
    read_only = options().get("READ_ONLY", False)
    board = Dashboard(configured_app(), authorize=is_staff, read_only=read_only)
    answer = board.handle(asked, lambda: request.body[: http.MAX_BODY + 1])
    response = HttpResponse(answer.body, answer.content_type, answer.status)
    for name, value in answer.headers:
        if name == "Set-Cookie":
            response.cookies.load(value)
        else:
            response[name] = value
    return response


app_name = "fairkiq"
# The dashboard checks its own forms.
urlpatterns = [re_path(r"^(?P<page>.*)$", csrf_exempt(dashboard), name="dashboard")]
