"""Follows docs/tutorial.md as a reader would: it saves each file and runs each command."""

import re
import shlex
import sys
from urllib.request import ProxyHandler, build_opener

from support.fleet import TESTS

TUTORIAL = TESTS.parent / "docs" / "tutorial.md"
PROGRAMS = {
    "python": [sys.executable],
    "fairkiq": [sys.executable, "-m", "fairkiq"],
    "pytest": [sys.executable, "-m", "pytest"],
}


class Reader:
    def __init__(self, fleet):
        self.fleet = fleet
        self.dev = None
        self.last_command = None
        self.has_failed = False
        sections = re.split(r"^## \d+\. ", TUTORIAL.read_text(), flags=re.MULTILINE)[1:]
        self.steps = dict(section.split("\n", 1) for section in sections)

    def blocks(self, title):
        """Each step is taken once, so that the test can tell if one was left out."""
        return re.findall(r"^```(\w+)\n(.*?)^```$", self.steps.pop(title), re.MULTILINE | re.DOTALL)

    def follow(self, *blocks):
        for language, text in blocks:
            if language == "sh":
                for line in text.splitlines():
                    self.run(*shlex.split(line))
            elif language == "text":
                self.see(text.strip().removesuffix("..."))
            else:
                self.save(text)

    def save(self, text):
        """The first line names the file. A second sample for a file goes at its end."""
        with (self.fleet.folder / text.split()[1]).open("a") as file:
            file.write(text)

    def run(self, program, *args):
        assert not self.has_failed, self.last_command.log
        command = PROGRAMS.get(program, [program])
        if (program, *args[:1]) == ("fairkiq", "dev"):
            self.dev = self.fleet.spawn(*command, *args, "--port", "0").logs("Serving")
        else:
            self.last_command = self.fleet.spawn(*command, *args)
            self.has_failed = self.last_command.wait() != 0

    def see(self, text):
        """In the last command's output, or else in the worker's. A shown error is expected."""
        if text in self.last_command.log:
            self.has_failed = self.has_failed and "errors." not in text
        else:
            assert not self.has_failed, self.last_command.log
            self.dev.logs(text)

    def browse(self, path):
        address = re.search(r"The dashboard is at (\S+)", self.dev.log)[1].rstrip("/")
        with build_opener(ProxyHandler({})).open(f"{address}{path}") as response:
            return response.read().decode()


def test_the_tutorial_works_from_start_to_end(fleet):
    del fleet.env["FAIRKIQ_URL"]
    reader = Reader(fleet)
    reader.blocks("Install")  # the tests' own environment stands in for the reader's
    reader.follow(*reader.blocks("Write a job"), *reader.blocks("Run it"))
    dev = reader.dev

    # Saving a file replaces the worker. A reader types slowly enough for that to be over.
    script, *sale = reader.blocks("Share the worker between tenants")
    reader.follow(script)
    dev.logs("Serving", times=2)
    reader.follow(*sale)
    assert int(reader.last_command.log.split()[-1]) > 0  # Globex did not wait for Acme's backlog

    policy, *suspension = reader.blocks("Refuse a suspended tenant")
    reader.follow(policy)
    dev.logs("Serving", times=3)
    reader.follow(*suspension)

    pause, resume = reader.blocks("Look at the dashboard")
    reader.follow(pause)
    assert re.search(r"acme.*PAUSED", reader.last_command.log)
    assert "Resume" in reader.browse("/tenants")
    sent = dev.log.count("for acme")
    reader.follow(resume)
    dev.logs("for acme", times=sent + 20)

    reader.follow(*reader.blocks("Test it"))
    assert (reader.has_failed, reader.steps, dev.stop()) == (False, {}, 0)
    assert "Traceback" not in dev.log
