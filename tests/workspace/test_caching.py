import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from churnviz.workspace.caching import shared_cache


def create_blocking_function():
    calls, has_started, may_finish = [], threading.Event(), threading.Event()

    @shared_cache(2)
    def count_calls(key):
        calls.append(key)
        has_started.set()
        assert key != "slow" or may_finish.wait(10)
        return calls.count(key)

    return count_calls, has_started, may_finish


def test_concurrent_callers_share_one_call_and_do_not_block_other_keys():
    count_calls, has_started, may_finish = create_blocking_function()
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(count_calls, "slow") for _ in range(3)]
        assert has_started.wait(10) and count_calls("fast") == 1
        may_finish.set()
    assert [future.result() for future in futures] == [1, 1, 1]


def test_a_call_that_spans_a_clear_is_not_stored():
    count_calls, has_started, may_finish = create_blocking_function()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(count_calls, "slow")
        assert has_started.wait(10)
        count_calls.cache_clear()
        may_finish.set()
    assert count_calls("slow") == 2


def test_an_error_is_not_stored():
    divisors = [1, 0]
    divide = shared_cache(1)(lambda: 1 / divisors.pop())
    with pytest.raises(ZeroDivisionError):
        divide()
    assert divide() == 1
