import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import proficio as pf
from proficio.runtime.progress import use_progress_listener


def assert_same_values(result, expected):
    assert not result.failed
    for scale in ("reading", "math"):
        np.testing.assert_array_equal(result.study.values(scale), expected.study.values(scale))


def test_two_cores_give_the_values_of_one(run_condition, monkeypatch):
    results = []
    for threads in ("1", "2"):
        monkeypatch.setenv("PROFICIO_THREADS", threads)
        results.append(run_condition(cluster="school"))
    assert_same_values(*results)


def test_another_process_gives_the_same_values(run_condition, conditioning_result):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_values(run_condition(executor=pool), conditioning_result)


def test_a_worker_receives_only_its_rows_and_columns(survey, run_condition):
    submitted = []

    class RecordingExecutor(ThreadPoolExecutor):
        def submit(self, function, task):
            submitted.append(task.study.data)
            return super().submit(function, task)

    with RecordingExecutor(1) as pool:
        run_condition(executor=pool)
    for data, (_, group_rows) in zip(submitted, survey.data.groupby("country"), strict=True):
        np.testing.assert_array_equal(data["weight"], group_rows["weight"])
        assert not {"home", "id", "true_math"} & set(data)
    with pytest.raises(pf.ProficioError, match="accepts no more tasks"):
        run_condition(executor=pool)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_dask_gives_the_same_values_though_a_worker_is_killed(run_condition, conditioning_result):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            pids, killed = client.run(os.getpid), []

            def stop_busy_worker(task, completed, total):
                busy = [address for address, keys in client.processing().items() if keys]
                if busy and not killed:
                    killed.append(pids[busy[0]])
                    os.kill(killed[0], signal.SIGKILL)

            with use_progress_listener(stop_busy_worker):
                result = run_condition(executor=cluster.scheduler_address)
        assert killed
    assert_same_values(result, conditioning_result)
