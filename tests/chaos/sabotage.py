"""`fairkiq` with recovery broken on purpose: a dead process's jobs are taken to have ended."""

from fairkiq.backends.redis import scripts
from fairkiq.cli.main import main

RESTORE = "local moved = move_jobs(request, true)"
FORGET = "for _, move in ipairs(request.moves) do move.to, move.ending = 'done', 'done' end\n"

if __name__ == "__main__":
    read = scripts._read
    scripts._read = lambda name: read(name).replace(RESTORE, FORGET + RESTORE)
    main(prog_name="fairkiq")
