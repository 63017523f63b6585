import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from proficio.runtime.parallel import limit_blas_threads, map_chunks, sum_chunks
from proficio.runtime.progress import use_progress_listener


@pytest.fixture(autouse=True, params=["1", "3"])
def thread_count(request, monkeypatch):
    monkeypatch.setenv("PROFICIO_THREADS", request.param)
    return int(request.param)


def test_results_are_in_chunk_order():
    expected = [(start, min(start + 3, 1000)) for start in range(0, 1000, 3)]
    assert map_chunks(lambda start, stop: (start, stop), 1000, 3) == expected


def test_sum_is_sequential_and_in_double_precision():
    values = np.random.default_rng(0).lognormal(sigma=8, size=(200, 2)).astype(np.float32)
    total = sum_chunks(lambda start, stop: values[start], len(values), 1)
    assert total.tolist() == np.cumsum(values, axis=0, dtype=float)[-1].tolist()


def test_exception_propagates_and_stops_the_remaining_chunks():
    starts = []

    def process_chunk(start, stop):
        starts.append(start)
        if start == 2:
            raise ValueError("chunk 2")

    with pytest.raises(ValueError, match="chunk 2"):
        map_chunks(process_chunk, 10_000, 1)
    assert len(starts) < 1000


def test_progress_is_reported_only_for_a_named_task(monkeypatch):
    monkeypatch.setenv("PROFICIO_THREADS", "1")
    reports = []
    with use_progress_listener(lambda *report: reports.append(report)):
        map_chunks(max, 4, 2)
        map_chunks(max, 4, 2, "Task")
    assert reports == [("Task", 0, 4), ("Task", 2, 4)]


def test_blas_limit_lasts_until_the_last_scope_exits():
    def get_blas_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    first, second = limit_blas_threads(), limit_blas_threads()
    with limit_blas_threads():  # loads SciPy's BLAS
        pass
    with threadpool_limits(2, user_api="blas"):
        expected = get_blas_thread_counts()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert get_blas_thread_counts() <= {1}
        second.__exit__(None, None, None)
        assert get_blas_thread_counts() == expected
