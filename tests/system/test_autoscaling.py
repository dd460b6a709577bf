"""A cluster that has no GPU yet, and whose autoscaler may add some."""

import subprocess
import sys

from tests.servers import silent_ray

# The autoscaler's part is played here: it declares its maximum to Ray, as it does at start-up, and later adds a node.
SCRIPT = """
import time, pytest, ray
from concurrent.futures import ThreadPoolExecutor
from ray.cluster_utils import Cluster
from ray.core.generated.autoscaler_pb2 import ClusterConfig
from lakeloc import InputError, LakelocError
from lakeloc.engine.ray.resources import Placement, place
from lakeloc.spec import Job

head = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 100 << 20}
cluster = Cluster(initialize_head=True, head_node_args=head)
ray.init(address=cluster.address)
config = ClusterConfig()
config.node_group_configs.add(name="gpu", resources={"CPU": 1, "GPU": 1}, max_count=2)
ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())
with pytest.raises(InputError, match="at most 2"):
    place(Job(kind="train", workers=3))
with pytest.raises(LakelocError, match="within 1 s"):
    place(Job(kind="train", wait_for_nodes_seconds=1))
placing = ThreadPoolExecutor().submit(place, Job(kind="train", wait_for_nodes_seconds=60))
time.sleep(1)
cluster.add_node(num_gpus=1, object_store_memory=100 << 20)  # here, since a node ends with the thread that started it
assert placing.result() == Placement(gpu=True, workers=1)
ray.shutdown()
cluster.shutdown()
"""


def test_a_job_counts_the_maximum_waits_for_nodes_and_gives_up_in_time():
    with silent_ray() as environment:
        outcome = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    assert "Waiting up to 60 s for nodes with 1 GPU" in outcome.stderr
