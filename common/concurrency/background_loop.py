"""An event loop on a thread of its own, for many connections that are mostly idle."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

STOP_SECONDS = 5


@contextlib.contextmanager
def running(
    name: str,
    main: Callable[[], Coroutine[Any, Any, None]],
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop,
) -> Iterator[threading.Thread]:
    """Run `main` on a new thread. Leaving the context cancels `main` and every task that it has started."""
    runner = asyncio.Runner(loop_factory=new_loop)
    loop = runner.get_loop()
    task = loop.create_task(main())

    def run() -> None:
        with runner, contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        # The loop is closed if `main` has ended by itself.
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(task.cancel)
        thread.join(STOP_SECONDS)


async def until_one_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    """Wait until one job ends, cancel the others, and raise that job's exception if it had one."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
