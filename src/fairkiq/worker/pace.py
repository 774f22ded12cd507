"""How many jobs to claim in one exchange.

Jobs that start in a bunch wait for each other, and then end as a bunch and are replaced as one.
For tiny jobs that saves round trips. For others it leaves slots idle, so they come a few at a time.
"""

FEW = 7
TINY = 0.005


def at_once(free: int, slots: int, job_length: float, round_trip: float) -> int:
    if job_length < TINY:
        return free
    ending_meanwhile = slots * round_trip / job_length
    return int(min(free, max(FEW, 2 * ending_meanwhile)))
