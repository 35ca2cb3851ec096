"""Jobs, their history, and the scheduler that runs them by the server's clock."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from uuid import UUID, uuid4

from airflow_provider_cdc.testing.contract import SqlError
from airflow_provider_cdc.testing.engine import Database, Server
from airflow_provider_cdc.testing.platforms import Platform

FAILED, SUCCEEDED, CANCELLED = 0, 1, 3
_OUTCOMES = {FAILED: "The job failed.", SUCCEEDED: "The job succeeded.", CANCELLED: "The job was stopped."}
_START_DELAY = timedelta(milliseconds=100)  # a start is only a request
_HISTORY_ROWS = 1000

Work = Iterator[datetime]  # a run, which yields the time at which it goes on


@dataclass
class Activity:
    requested: datetime | None = None
    started: datetime | None = None
    stopped: datetime | None = None
    history_id: int | None = None


@dataclass(eq=False)
class Job:
    database: Database
    type: str
    settings: dict[str, int]
    id: UUID = field(default_factory=uuid4)
    activity: dict[int, Activity] = field(default_factory=dict)  # by Agent session
    next_run: datetime | None = None
    work: Work | None = None
    resumes: datetime | None = None

    @property
    def name(self) -> str:
        return f"cdc.{self.database.name}_{self.type}"

    @property
    def due(self) -> datetime | None:
        return self.resumes if self.work else self.next_run


class HistoryRow(NamedTuple):
    id: int
    job: Job
    step: int
    error: int
    message: str
    status: int
    started: datetime
    stopped: datetime


class Agent:
    """Unless ``automatic``, a job runs only when started, and then at once. Use it under the server's lock."""

    def __init__(self, server: Server, platform: Platform, automatic: bool) -> None:
        self.server, self.platform, self.automatic = server, platform, automatic
        self.runners: dict[str, Callable[[Database, Mapping[str, int]], Work]] = {}  # by job type
        self.jobs: dict[tuple[int, str], Job] = {}  # by database id and job type
        self.history: list[HistoryRow] = []
        self.sessions = [server.clock.now()]  # when the service was started
        self.is_running = platform.has_cdc
        self.has_jobs_table = False
        self.horizon = server.clock.now()  # how far the clock is being advanced
        self._wake, self._closed = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_time, name="sql-agent", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()

    def advance(self, by: timedelta) -> None:
        clock = self.server.clock
        self.horizon = end = clock.now() + by
        while (first := self._first_due()) and first[0] <= end:
            clock.advance(max(first[0] - clock.now(), timedelta(0)))
            self._step(first[1])
        clock.advance(max(end - clock.now(), timedelta(0)))
        self._wake.set()

    def stop_service(self) -> None:
        """Running jobs are cut off, and their activity rows stay as they are."""
        self.is_running = False
        for job in self.jobs.values():
            job.work = None

    def start_service(self) -> None:
        if not self.is_running:
            self.is_running = True
            self.sessions.append(self.server.clock.now())
            for job in list(self.jobs.values()):
                self.add(job)
                if self.automatic and job.type == "capture":
                    self.start(job)

    def add(self, job: Job) -> None:
        self.jobs[job.database.id, job.type] = job
        self.has_jobs_table = True
        job.activity[len(self.sessions)] = Activity()
        self._schedule(job)

    def drop(self, job: Job) -> None:
        del self.jobs[job.database.id, job.type]
        self.history = [row for row in self.history if row.job is not job]

    def start(self, job: Job) -> None:
        self._request(job)
        if self.automatic:
            job.resumes = self.server.clock.now() + _START_DELAY
        else:
            self._step(job)
        self._wake.set()

    def finish(self, job: Job, status: int, error: int = 0, message: str = "") -> None:
        now, activity = self.server.clock.now(), job.activity[len(self.sessions)]
        for step, text in ((1, message or _OUTCOMES[status].replace("job", "step")), (0, _OUTCOMES[status])):
            activity.history_id = self.history[-1].id + 1 if self.history else 1
            row = HistoryRow(activity.history_id, job, step, error * step, text, status, activity.started or now, now)
            self.history = [*self.history[1 - _HISTORY_ROWS :], row]
        job.work, activity.stopped = None, now
        self._schedule(job)

    def _request(self, job: Job) -> None:
        job.activity[len(self.sessions)] = Activity(requested=self.server.clock.now())
        job.work = self.runners[job.type](job.database, dict(job.settings))

    def _schedule(self, job: Job) -> None:
        if job.type == "cleanup" and self.automatic:
            now = self.server.clock.local()
            if self.platform.is_database:
                job.next_run = now.astimezone(UTC) + timedelta(hours=1)
            else:
                day = now.date() + timedelta(days=now.hour >= 2)
                job.next_run = datetime.combine(day, time(2), now.tzinfo).astimezone(UTC)
            self._wake.set()

    def _step(self, job: Job) -> None:
        if not job.work:
            self._request(job)
        assert job.work
        activity = job.activity[len(self.sessions)]
        activity.started = activity.started or self.server.clock.now()
        try:
            job.resumes = next(job.work)
        except StopIteration:
            self.finish(job, SUCCEEDED)
        except SqlError as error:
            self.finish(job, FAILED, error.message.number, error.message.text)

    def _first_due(self) -> tuple[datetime, Job] | None:
        waiting = [(job.due, job) for job in self.jobs.values() if job.due and self.is_running]
        return min(waiting, key=lambda entry: entry[0], default=None)

    def _keep_time(self) -> None:
        while not self._closed:
            with self.server.lock:
                self.advance(timedelta(0))
                self._wake.clear()
                first = self._first_due()
            if not self._closed:
                self._wake.wait(first and (first[0] - self.server.clock.now()).total_seconds())
