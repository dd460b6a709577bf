import pytest

from tests.servers import RayCluster


@pytest.fixture(scope="package")
def cluster(s3_server):
    # The watcher is one more process in each training run. The autoscaling cluster keeps it.
    with RayCluster(RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0") as running:
        yield running
