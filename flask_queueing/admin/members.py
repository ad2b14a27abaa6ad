"""Looking up the members of a batch, and their states."""

from typing import get_args

from ..drivers.base import Driver
from ..format.plans import BATCH, CHAIN, BatchRecord, ChainRecord
from ..format.stored import State, StoredJob
from ..jobs.info import BatchMember
from ..rules.batch_members import read_ids_with, read_results, read_some_titles, read_titles
from ..rules.departures import state_in_store
from ..support.chunks import chunks
from .actions import UNFINISHED, WAITING

_CHUNK = 500


class Members:
    """The members of one batch. Only `all` takes longer as the batch grows."""

    def __init__(self, driver: Driver, batch_id: str) -> None:
        self._driver, self._batch_id = driver, batch_id

    def all(self) -> list[BatchMember]:
        titles = read_titles(self._driver, self._batch_id)
        batch = self._driver.get(BATCH + self._batch_id, BatchRecord)
        if batch and len(titles) < batch.total:
            titles |= self._titles_in_store()
        return self._with_states(titles)

    def at(self, positions: range) -> list[BatchMember]:
        return self._with_states(read_some_titles(self._driver, self._batch_id, positions))

    def with_result(self, result: str, offset: int, limit: int) -> list[BatchMember]:
        """Some that have "failed" or are "cancelled". Only a stored job's title is at hand."""
        ids = read_ids_with(self._driver, self._batch_id, result, offset, limit)
        titles = {job_id: title for job_id, (title, _) in self._driver.glance(ids).items()}
        return [BatchMember(each, titles.get(each, "Member"), result) for each in ids]

    def _titles_in_store(self) -> dict[str, str]:
        """Version 0.1.0 listed no members, so only those that are still stored can be found."""
        titles = {}
        for state in get_args(State):
            for ids in chunks(self._driver.browse(state, 0, 2**31 - 1)[0], _CHUNK):
                for job in self._driver.jobs(ids).values():
                    payload = job.read_payload()
                    if payload.parent and payload.batch == self._batch_id:
                        titles[job.id] = job.title
        return titles

    def _with_states(self, titles: dict[str, str]) -> list[BatchMember]:
        members = []
        for ids in chunks(titles, _CHUNK):
            states = states_of(self._driver, ids) | read_results(self._driver, self._batch_id, ids)
            members += [BatchMember(each, titles[each], states.get(each, "done")) for each in ids]
        return members


def states_of(driver: Driver, ids: list[str]) -> dict[str, str]:
    """The states of those of these jobs and flows that are still in the store."""
    states = {job.id: job.shown_state for job in driver.jobs(ids).values()}
    for flow_id in _flows_among(driver, [each for each in ids if each not in states]):
        states[flow_id] = state_in_store(driver, flow_id) or "done"
    return states


def waiting_jobs_in(driver: Driver, part_ids: list[str]) -> list[StoredJob]:
    """The jobs that wait in these chains and batches, however deep. A job stands for itself."""
    waiting = []
    for ids in chunks(part_ids, _CHUNK):
        jobs = driver.jobs(ids)
        waiting += [job for job in jobs.values() if job.state in WAITING]
        for flow_id in _flows_among(driver, [each for each in ids if each not in jobs]):
            waiting += waiting_jobs_in(driver, _parts_under_way(driver, flow_id))
    return waiting


def _flows_among(driver: Driver, ids: list[str]) -> list[str]:
    keys = [prefix + each for each in ids for prefix in (CHAIN, BATCH)]
    return [key.partition(":")[2] for key in driver.read(keys)]


def _parts_under_way(driver: Driver, flow_id: str) -> list[str]:
    if chain := driver.get(CHAIN + flow_id, ChainRecord):
        return [chain.current] if chain.current else []
    return [member.id for member in Members(driver, flow_id).all() if member.state in UNFINISHED]
