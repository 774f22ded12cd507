"""Enqueues the mix, and notes what Redis says that it has taken."""

import time
from random import Random

from chaos import jobs
from fairkiq import EnqueueUncertain, StoreFull

CHUNK = 200  # which is one atomic push
MIX = {
    jobs.plain: 500,
    jobs.plain_async: 440,
    jobs.unique: 30,
    jobs.capped: 15,
    jobs.flaky: 10,
    jobs.slow: 3,
    jobs.doomed: 2,
    jobs.large: 1,
}


class Workload:
    def __init__(self, seed, ledger):
        self._random = Random(seed)
        self._ledger = ledger
        self.refused_as_full = 0

    def fill_to(self, total):
        while len(self._ledger.accepted) < total:
            if self._random.random() < 0.1:
                self._batch()
            else:
                self._ship(MIX)

    def _batch(self):
        events = {f"on_{event}": jobs.callback.bind(event) for event in ("complete", "success")}
        batch = self._when_there_is_room(lambda: jobs.app.batch(**events).__enter__())
        for _ in range(2):
            self._ship({job: share for job, share in MIX.items() if job is not jobs.doomed})
        batch.__exit__(None, None, None)
        self._ledger.batches.add(batch.id)

    def _ship(self, mix):
        calls = list(map(self._call, self._random.choices([*mix], [*mix.values()], k=CHUNK)))
        try:
            refs = self._when_there_is_room(lambda: jobs.app.enqueue_many(calls))
        except EnqueueUncertain as error:
            self._ledger.uncertain.update(error.jids)
        else:
            self._ledger.accepted.update(ref.jid for ref in refs)

    def _call(self, job):
        pick = self._random.randrange
        options = {"tenant": pick(5 if job in (jobs.capped, jobs.unique) else 200)}
        options |= {"priority": pick(3), "delay": 0.2 if pick(50) == 0 else None}
        return job.using(**options).bind(jobs.LARGE if job is jobs.large else pick(20))

    def _when_there_is_room(self, enqueue):
        while True:
            try:
                return enqueue()
            except StoreFull:
                self.refused_as_full += 1
                time.sleep(0.02)
