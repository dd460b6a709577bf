"""How the tests share the machine: a plugin for pytest and xdist.

The tests that start Ray run one at a time on one worker, from the start, since they take longest. The other workers
take a file each, and use the cores while those tests wait.
"""

import os
import shutil

import pytest
from filelock import FileLock

NICENESS_BESIDE_RAY = 5

# Before numpy and torch load. Threads that spin while they wait would take the cores from the other workers.
os.environ.update(OMP_WAIT_POLICY="PASSIVE", GOMP_SPINCOUNT="0", OPENBLAS_NUM_THREADS="1")
# No test looks at Ray's metrics, which an idle cluster keeps collecting.
os.environ.update(RAY_enable_metrics_collection="0", REPORTER_UPDATE_INTERVAL_MS="600000")
# Ray gives its workers a niceness of 15, at which any other test would starve them.
os.environ.update(RAY_worker_niceness="0")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    return (yield) + 1  # the worker with Ray's tests mostly waits


def starts_ray(item):
    return bool(item.get_closest_marker("ray"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Puts the slow tests first, so that the workers end together."""
    items.sort(key=lambda item: (not starts_ray(item), not item.nodeid.startswith("tests/system")))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if starts_ray(item) else item.path.stem))


def pytest_runtest_setup(item):
    if hasattr(item.config, "workerinput") and not starts_ray(item):
        os.nice(max(0, NICENESS_BESIDE_RAY - os.nice(0)))


@pytest.fixture(scope="session")
def built_once(request, tmp_path_factory):
    """Returns the folder of that name, which the first worker to ask fills by calling `build(folder)`."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if hasattr(request.config, "workerinput") else own

    def folder_of(name, build):
        folder = shared / name
        is_built = shared / f"{name}.built"
        with FileLock(shared / f"{name}.lock"):
            if not is_built.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a worker left when its build failed
                folder.mkdir()
                build(folder)
                is_built.touch()
        return folder

    return folder_of
