"""How long Ctrl-C can wait, in CPU time, which does not depend on the machine's load."""

import signal
import time

import numpy as np
import pytest

import fastml

PROMISED = 0.2


def watch(call, seconds):
    """Signal a call every 5 ms, and interrupt it after so many seconds.

    Returns the longest time for which a signal went unanswered, and whether the call lasted until the interruption.
    """
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs a timer signal")
    answers, interrupted = [time.thread_time()], False

    def answer(number, frame):
        answers.append(time.thread_time())
        if answers[-1] - answers[0] > seconds and signal.setitimer(signal.ITIMER_REAL, 0)[1]:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, answer)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
        try:
            call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        signal.signal(signal.SIGALRM, previous)
    return np.diff([*answers, time.thread_time()]).max(), interrupted


def assert_prompt(call, seconds=0.3):
    """Returns whether the call was interrupted. The first touch of fresh memory can be slow, so it gets three tries."""
    for _ in range(3):
        delay, interrupted = watch(call, seconds)
        if delay < PROMISED:
            break
    assert delay < PROMISED
    return interrupted


def assert_prompt_on_one_thread(call, seconds=0.7):
    """For a call that must last until it is interrupted."""
    with fastml.threads(1):
        assert assert_prompt(call, seconds)
