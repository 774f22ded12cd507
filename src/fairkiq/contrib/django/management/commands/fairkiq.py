import os
import sys
from typing import Any, NoReturn

from django.core.management.base import BaseCommand, CommandError, CommandParser


class Command(BaseCommand):  # type: ignore[misc]
    help = "Runs a fairkiq command for this project, such as `worker`, `dev`, `web` or `top`."

    def run_from_argv(self, argv: list[str]) -> NoReturn:
        """This process becomes the command, so that a supervisor holds none of the project."""
        django_options = CommandParser(add_help=False, allow_abbrev=False)
        django_options.add_argument("--settings")  # manage.py has already acted on these two
        django_options.add_argument("--pythonpath")
        _, arguments = django_options.parse_known_args(argv[2:])
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = {"FAIRKIQ_APP": "fairkiq.contrib.django.main:app", "PYTHONPATH": path}
        command = [sys.executable, "-P", "-m", "fairkiq", *(arguments or ["--help"])]
        os.execve(sys.executable, command, os.environ | environment)

    def handle(self, *args: Any, **options: Any) -> NoReturn:
        raise CommandError("It takes over its process, so run it from the command line.")
