"""Run several solvers side by side, so that one product with a matrix serves them all."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

import numpy as np

T = TypeVar("T")
Multiply = Callable[[np.ndarray], np.ndarray]  # block @ matrix, with one vector to a row


def in_lockstep(multiply: Multiply, jobs: Sequence[Callable[[Multiply], T]]) -> list[T]:
    """Call each job with a stand-in for `multiply`, which waits until every unfinished job has a block too."""
    if len(jobs) == 1:
        return [jobs[0](multiply)]
    lines = [_Line() for _ in jobs]
    with ThreadPoolExecutor(len(jobs)) as pool:
        results = [pool.submit(line.run, job) for line, job in zip(lines, jobs)]
        try:
            _serve(multiply, lines)
        finally:
            for line in lines:  # after a fault, no job may be left waiting
                line.products.put(None)
    return [result.result() for result in results]


def _serve(multiply: Multiply, lines: list["_Line"]) -> None:
    while True:
        asked = [(line, line.blocks.get()) for line in lines]
        blocks = [block for _, block in asked if block is not None]
        lines = [line for line, block in asked if block is not None]
        if not lines:
            return
        ends = np.cumsum([len(block) for block in blocks])
        for line, product in zip(lines, np.split(multiply(np.vstack(blocks)), ends[:-1])):
            line.products.put(product)


class _Line:
    """Between one job and the thread that multiplies. None, either way, says that nothing more will come."""

    def __init__(self) -> None:
        self.blocks: SimpleQueue[np.ndarray | None] = SimpleQueue()
        self.products: SimpleQueue[np.ndarray | None] = SimpleQueue()

    def run(self, job: Callable[[Multiply], T]) -> T:
        try:
            return job(self._multiply)
        finally:
            self.blocks.put(None)

    def _multiply(self, block: np.ndarray) -> np.ndarray:
        self.blocks.put(block)
        product = self.products.get()
        if product is None:
            raise CancelledError
        return product
