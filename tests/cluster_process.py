"""Holds the test cluster, and changes it as the lines on stdin say: `add N_GPUS`, `lose POSITION`."""

import sys

from ray.cluster_utils import Cluster

SMALL = {"object_store_memory": 300 << 20, "node_ip_address": "127.0.0.1"}

if __name__ == "__main__":
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_host": "127.0.0.1", "dashboard_port": int(sys.argv[1])}
    cluster = Cluster(initialize_head=True, head_node_args=SMALL | head | {"dashboard_agent_listen_port": 0})
    nodes = [cluster.add_node(num_cpus=1, dashboard_agent_listen_port=0, **SMALL) for _ in range(2)]
    print("done", flush=True)
    for line in sys.stdin:
        order, number = line.split()
        if order == "add":
            nodes.append(cluster.add_node(num_cpus=1, num_gpus=int(number), dashboard_agent_listen_port=0, **SMALL))
        else:
            cluster.remove_node(nodes.pop(int(number)), allow_graceful=False)
        print("done", flush=True)
