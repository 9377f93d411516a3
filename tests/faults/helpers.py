from contextlib import contextmanager
from unittest import mock

from daskelm.engine import running


class Killed(BaseException):
    pass


@contextmanager
def watched(die_after=None):
    """Short rounds. Gives the rows of each that is computed, and dies after so many."""
    done, execute = [], running.execute

    def counting(job, rows, plan, progress):
        if job.memo:
            if len(done) == die_after:
                raise Killed
            done.append(len(rows))
        return execute(job, rows, plan, progress)

    sizes = {"_SHORTEST_ROUND": 0, "_ROUND_PER_BYTE": 0, "_ROUNDS": 4}
    with mock.patch.multiple(running, execute=counting, **sizes):
        yield done
