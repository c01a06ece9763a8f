import os
import time
from functools import partial

import pytest

from netkiln.child import Child, ChildError, ChildTimeoutError


def test_state_lives_in_another_process():
    with Child(partial(list, "ab")) as child:
        child.call(list.append, "a")
        assert child.call(list.count, "a") == 2
        pid = child.call(lambda _: os.getpid())
    assert pid != os.getpid()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.parametrize(
    ("method", "message"), [(list.pop, "pop from empty list"), (lambda _: os.abort(), "crashed: Aborted")]
)
def test_a_failure_is_an_error_here(method, message):
    with Child(list) as child, pytest.raises(ChildError, match=message):
        child.call(method)


def test_a_hang_is_cut_short():
    with Child(list) as child, pytest.raises(ChildTimeoutError):
        child.timeout = 0.1
        child.call(lambda _: time.sleep(1000))
