"""Lets a worker's concurrent requests share round trips to a server, and stops them waiting when it is away."""

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

logger = logging.getLogger(__name__)

Question = TypeVar("Question")
Answer = TypeVar("Answer")

_PATIENCE_STEPS = 4
_RECONNECT_SECONDS = 0.5
_GIVE_UP_SECONDS = 10


class UnavailableError(Exception):
    """The server is down or too slow. The caller goes on without it."""


class Batcher(ABC, Generic[Question, Answer]):
    """One batch is in flight at a time, and what is asked meanwhile forms the next.

    When a batch outlasts `patience_seconds`, its callers and all new ones fail at once until it returns.
    """

    name: str
    patience_seconds = 0.2

    def __init__(self) -> None:
        self.available = False
        self._loop = asyncio.get_running_loop()
        self._questions: list[Question] = []
        self._waiting: list[asyncio.Future[Answer]] = []
        self._in_flight: list[asyncio.Future[Answer]] = []
        self._work = asyncio.Event()
        self._tried = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = asyncio.timeout(None)
        self._task = asyncio.create_task(self._run())

    @abstractmethod
    async def _connect(self) -> None: ...

    @abstractmethod
    async def _exchange(self, questions: list[Question]) -> list[Answer]: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def started(self) -> None:
        await self._tried.wait()

    def ask(self, question: Question) -> asyncio.Future[Answer]:
        if not self.available:
            raise UnavailableError(self.name)
        future: asyncio.Future[Answer] = self._loop.create_future()
        self._questions.append(question)
        self._waiting.append(future)
        self._work.set()
        return future

    def tell(self, question: Question) -> None:
        """Ask without waiting for the answer, or minding a failure."""
        if self.available:
            self.ask(question).cancel()

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        reported = False
        while True:
            try:
                async with asyncio.timeout(_GIVE_UP_SECONDS) as self._deadline:
                    await self._connect()
                    self._deadline.reschedule(None)
                    if reported:
                        logger.info("%s is back", self.name)
                    self.available, reported = True, False
                    self._tried.set()
                    await self._serve()
            except Exception as error:  # Whatever a driver raises, requests must go on without the server.
                if not reported:
                    logger.warning("%s is unavailable: %s", self.name, str(error).strip() or type(error).__name__)
                reported = True
            finally:
                self._release_callers()
                self._tried.set()
                await self._disconnect()
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _serve(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            questions, self._in_flight = self._questions, self._waiting
            self._questions, self._waiting = [], []
            if not questions:
                continue
            self._watch(_PATIENCE_STEPS)
            answers = await self._exchange(questions)
            if self._timer:
                self._timer.cancel()
            if not self.available:
                self.available = True
                self._deadline.reschedule(None)
            for future, answer in zip(self._in_flight, answers, strict=True):
                if not future.done():
                    future.set_result(answer)

    def _watch(self, steps_left: int) -> None:
        # Counted in steps, so that time for which our own event loop was busy is not blamed on the server.
        if steps_left:
            self._timer = self._loop.call_later(self.patience_seconds / _PATIENCE_STEPS, self._watch, steps_left - 1)
        else:
            self._release_callers()
            self._deadline.reschedule(self._loop.time() + _GIVE_UP_SECONDS)

    def _release_callers(self) -> None:
        self.available = False
        if self._timer:
            self._timer.cancel()
        for future in (*self._in_flight, *self._waiting):
            if not future.done():
                future.set_exception(UnavailableError(self.name))
        self._questions, self._waiting = [], []
