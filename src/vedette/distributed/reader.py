"""The command's side: have workers read the next few files, and hand on their frames in order."""

import pickle
from functools import partial
from uuid import uuid4

from vedette.account import Account
from vedette.distributed.tasks import RELEASE, Request, fingerprint, read_chunk
from vedette.distributed.workers import Task, Workers
from vedette.sources.packing import unpack
from vedette.sources.readers import Frames, Opener, Reading

CHUNK_BYTES = 32 << 20  # shared among the files of one kind that are open at once
_FILES_AHEAD = 2  # of each kind, for each worker


def read_on(workers: Workers, readings: list[Reading], account: Account) -> list[Opener]:
    """A `Reader`, once it is given the workers."""
    started: dict[int, tuple[Request, Task]] = {}

    def frames(number: int, others: int) -> Frames:
        for ahead, reading in enumerate(readings[number : number + 1 + _FILES_AHEAD * workers.count], number):
            if reading.files and ahead not in started:
                fingerprints = list(map(fingerprint, reading.files))
                request = Request(uuid4().hex, reading, fingerprints, others, CHUNK_BYTES // (1 + others))
                started[ahead] = request, _submit(workers, request)
        if number not in started:
            return readings[number].read(account, others)
        return _received(workers, *started.pop(number), account)

    return [partial(frames, number) for number in range(len(readings))]


def _received(workers: Workers, request: Request, task: Task, account: Account) -> Frames:
    """A worker reads the next chunk while this one is used, and no further."""
    counted = Account()
    while True:
        chunk, worker = workers.result(task)
        if not chunk.is_last:
            request = request._replace(start=request.start + len(chunk.batches))
            task = _submit(workers, request, worker)
        _add_change(account, counted, chunk.account)
        counted = chunk.account
        for batch in chunk.batches:
            yield tuple(map(unpack, batch))
        if chunk.failure:
            raise chunk.failure
        if chunk.is_last:
            return


def _submit(workers: Workers, request: Request, worker: str | None = None) -> Task:
    return workers.submit(partial(read_chunk, RELEASE, pickle.dumps(request)), worker)


def _add_change(total: Account, before: Account, after: Account) -> None:
    total.packets += after.packets - before.packets
    total.bytes_read += after.bytes_read - before.bytes_read
    for what, number in after.counts.items():
        total.count(what, number - before.counts[what], after.places.get(what))
    for note in after.notes:
        total.note(note)
