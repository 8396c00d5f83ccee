"""Long work says where it is and how long it will take, in one way for all kinds of work.

Work is a stack of tasks. A task counts its parts, and the next task in the stack is its present part. The loops only
count. A thread looks at the stack and the clock, and so speaks even while one long call blocks the work.
"""

import multiprocessing
import shutil
import sys
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple, TypeVar

from torchlin.messages.wording import brief, duration

QUIET = 5.0  # Seconds. Shorter work says nothing.
_LONGEST_PAUSE = 60.0  # In a log, the pauses between lines double up to so many seconds.
_LEAST_TIMED = 1.0  # Seconds. A pace that was measured over less is mostly noise.
_LEAST_TOLD = 5.0  # Seconds. A lower bound or a guess below this would say nothing.
_WORTH_GUESSING = 1.5  # A guess is told if it is so many times the lower bound.
_STALLED = 2  # A pace no longer holds once nothing has moved for so many times as long as it was measured.

Item = TypeVar("Item")


class Left(NamedTuple):
    """The seconds that are left. By default nothing is known."""

    least: float = 0  # Of the work whose amount is known.
    likely: float = 0  # If the other parts take as long as those so far.
    is_sure: bool = False  # Whether the amount of all the work is known. Then the two are equal.

    def __str__(self) -> str:
        if self.is_sure and self.least > 0:
            return f"about {duration(self.least)} left"
        if self.least < _LEAST_TOLD:
            return f"perhaps {duration(self.likely)} left" if self.likely >= _LEAST_TOLD else "no estimate yet"
        guess = f", perhaps {duration(self.likely)}" if self.likely > _WORTH_GUESSING * self.least else ""
        return f"at least {duration(self.least)} left{guess}"


class _Mark(NamedTuple):
    time: float
    done: float


def _pace(first: _Mark, last: _Mark, now: float) -> float | None:
    """The seconds for each 1 that is done, if they are known."""
    timed = last.time - first.time
    is_known = last.done > first.done and timed >= _LEAST_TIMED and now - last.time <= _STALLED * timed
    return timed / (last.done - first.done) if is_known else None


@dataclass(eq=False)
class Task:
    noun: str = ""  # What it calls a part, such as "trial".
    parts: float = 1
    done: float = 0
    is_uneven: bool = False  # Whether its parts may differ widely in their time.
    is_open: bool = False  # Whether more work may follow than its parts.
    share: float = 1  # How many of its parts are being worked on at once.
    note: str = ""  # What it is doing, or has found.
    _steps: tuple[_Mark, _Mark] | None = field(default=None, init=False)  # The first and the last call of `reach`.

    def __post_init__(self) -> None:
        self._first = self._last = _Mark(monotonic(), self.done)

    def advance(self, note: str = "") -> None:
        """Count the present part as done."""
        self.done += self.share
        self._last, self._steps, self.note = _Mark(monotonic(), self.done), None, note or self.note

    def _left_of_steps(self, now: float) -> Left:
        if not (steps := self._steps) or not (pace := _pace(*steps, now)):
            return Left()
        seconds = max(pace * (1 - steps[1].done) - (now - steps[1].time), 0)
        return Left(seconds, seconds, True)

    def left(self, present: Left | None, now: float) -> Left:
        """The time left of the task, given that of the task which is its present part, if there is one."""
        present, last = present or self._left_of_steps(now), self._last
        rest, elapsed = max(self.parts - last.done - self.share, 0), now - self._first.time
        pace = _pace(self._first, last, now) if last.done < self.parts else None
        if pace and not present.is_sure:
            usual = max(pace * self.share - (now - last.time), present.least)
            present = Left(present.least, max(present.likely, usual)) if self.is_uneven else Left(usual, usual, True)

        def with_rest(seconds: float) -> float:
            return seconds + rest * (elapsed + seconds) / (last.done + self.share - self._first.done)

        if rest and (elapsed < _LEAST_TIMED or (self.is_uneven and not (pace or present.likely))):
            return present._replace(is_sure=False)
        is_sure = present.is_sure and not self.is_open and not (self.is_uneven and rest)
        return Left(present.least if self.is_uneven else with_rest(present.least), with_rest(present.likely), is_sure)

    def __str__(self) -> str:
        first, last, steps = brief(self.done + 1), brief(self.done + self.share), self._steps
        place = f"{self.noun} {first}" if first == last else f"{self.noun}s {first} to {last}"
        total = "" if self.is_open and self.is_uneven else f" of {brief(self.parts)}"  # A search only guesses it.
        words = [place + total if self.noun and self.parts > 1 else "", self.note]
        return ", ".join(filter(None, [*words, f"{steps[1].done:.0%} of the steps" if steps else ""]))


_stack: ContextVar[list[Task] | None] = ContextVar("tasks", default=None)


@contextmanager
def task(noun: str = "", parts: float = 1, **keys: float | bool | str) -> Iterator[Task]:
    """Make the body a task. The keys are those of `Task`. Outside of `watched`, nothing looks at it."""
    stack, new = _stack.get() or [], Task(noun, parts, **keys)  # type: ignore[arg-type]
    stack.append(new)
    try:
        yield new
    finally:
        stack.remove(new)


def each(items: Collection[Item], noun: str = "", **keys: float | bool | str) -> Iterator[Item]:
    """Make a loop a task, with a part for each item."""
    with task(noun, len(items), **keys) as loop:
        for item in items:
            yield item
            loop.advance()


def reach(share: float) -> None:
    """Tell what share of its steps the present part of the innermost task has taken."""
    if stack := _stack.get():
        steps, mark = stack[-1]._steps, _Mark(monotonic(), share)
        first = steps[0] if steps and steps[1].done <= share else mark
        stack[-1]._steps = (first, mark) if share < 1 else None


def warn_of_silence(what: str) -> None:
    """For a long call that holds Python's global lock, and so keeps the thread from speaking."""
    if _stack.get():
        with suppress(OSError):
            print(f"{what} No progress can be shown until that ends.", file=sys.stderr, flush=True)


def status(tasks: Sequence[Task], name: str = "") -> str:
    now, left = monotonic(), None
    for inner in reversed(tasks):
        left = inner.left(left, now)
    text, where = f"{duration(now - tasks[0]._first.time)} so far, {left}", ", ".join(filter(None, map(str, tasks)))
    return ": ".join(filter(None, [name, text, where]))


def _speak(stack: list[Task], name: str, ended: threading.Event) -> None:
    """A terminal has one line, which is redrawn each second. A log, a notebook and a parallel worker add lines."""
    pause, waited, width = QUIET, 0.0, 0
    with suppress(OSError):  # The work goes on if nobody listens.
        while not ended.wait(pause):
            waited += pause
            text, pause = status(stack.copy(), name), min(waited, _LONGEST_PAUSE)
            width = shutil.get_terminal_size().columns - 1 if sys.stderr.isatty() else 0
            if width and not multiprocessing.parent_process():
                text, pause = f"{text:{width}.{width}}\r", 1
            else:
                text, width = f"{text.ljust(width)}\n", 0
            print(text, end="", file=sys.stderr, flush=True)
        if width:
            print(" " * width, end="\r", file=sys.stderr, flush=True)


@contextmanager
def watched(name: str = "") -> Iterator[None]:
    """Tell of the body's tasks on stderr, under this name. Within work that is watched already, it does nothing."""
    if _stack.get():
        yield
        return
    stack, ended = [Task()], threading.Event()
    token, speaker = _stack.set(stack), threading.Thread(target=_speak, args=(stack, name, ended), daemon=True)
    speaker.start()
    try:
        yield
    finally:
        ended.set()
        _stack.reset(token)
        speaker.join()
