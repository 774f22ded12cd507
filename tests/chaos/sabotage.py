"""`fairkiq` with recovery broken on purpose: a dead process's jobs are taken to have ended."""

from fairkiq.cli.main import main
from fairkiq.store.redis import scripts

RESTORE = "local moved = move_jobs(request, true)"
FORGET = "for _, move in ipairs(request.moves) do move.to, move.ending = 'done', 'done' end\n"

if __name__ == "__main__":
    sources = scripts._sources()
    assert RESTORE in sources["restore"]
    sources["restore"] = sources["restore"].replace(RESTORE, FORGET + RESTORE)
    main(prog_name="fairkiq")
