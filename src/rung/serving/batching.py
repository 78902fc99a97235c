"""Dynamic batching: work that arrives together is done together.

Nothing waits for company: a batch is whatever came while the last one was under way.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """A queue that hands its waiting items to ``work`` in batches.

    ``work`` gives each item a result or an exception. The sizes in a batch of several add up to
    ``most`` or less. Without an ``executor``, the event loop itself does the work.
    """

    def __init__(
        self,
        work: Callable[[Sequence[Item]], Sequence[Result | Exception]],
        most: int,
        executor: Executor | None = None,
    ) -> None:
        self.work, self.most, self.executor = work, most, executor
        self.waiting: deque[tuple[Item, int, asyncio.Future[Result]]] = deque()
        self.draining: asyncio.Task[None] | None = None

    def submit(self, item: Item, size: int) -> asyncio.Future[Result]:
        loop = asyncio.get_running_loop()
        self.waiting.append((item, size, future := loop.create_future()))
        self.draining = self.draining or loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        try:
            while self.waiting:
                batch = self._next()
                results = await self._process([item for item, _ in batch])
                for (_, future), result in zip(batch, results, strict=True):
                    if future.cancelled():
                        continue
                    if isinstance(result, Exception):
                        future.set_exception(result)
                    else:
                        future.set_result(result)
        finally:
            self.draining = None

    def _next(self) -> list[tuple[Item, asyncio.Future[Result]]]:
        batch, total = list[tuple[Item, asyncio.Future[Result]]](), 0
        while self.waiting and (not batch or total + self.waiting[0][1] <= self.most):
            item, size, future = self.waiting.popleft()
            batch.append((item, future))
            total += size
        return batch

    async def _process(self, items: list[Item]) -> Sequence[Result | Exception]:
        try:
            if self.executor is None:
                return self.work(items)
            return await asyncio.get_running_loop().run_in_executor(self.executor, self.work, items)
        except Exception as error:
            return [error] * len(items)
