"""What a process outside manage.py loads: `fairkiq worker fairkiq.contrib.django.main`."""

import django
from django.apps import apps

from fairkiq.contrib.django.conf import configured_app

if not apps.ready:
    django.setup()

app = configured_app()
