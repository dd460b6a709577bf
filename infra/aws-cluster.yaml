# For Ray's cluster launcher: ray up infra/aws-cluster.yaml, then ray dashboard infra/aws-cluster.yaml.
# Set the region, the images and the instance profile. The head's role must also be allowed to start and stop workers.
cluster_name: lakeloc
max_workers: 8
idle_timeout_minutes: 3
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
docker:
  container_name: lakeloc
  head_image: registry.example.com/lakeloc:0.2.0
  worker_image: registry.example.com/lakeloc:0.2.0-gpu
head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
      IamInstanceProfile: {Name: lakeloc-head}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config: {InstanceType: c7i.2xlarge, BlockDeviceMappings: *disk, IamInstanceProfile: {Name: lakeloc}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {}
    node_config: {InstanceType: g6.2xlarge, BlockDeviceMappings: *disk, IamInstanceProfile: {Name: lakeloc}}
setup_commands: []  # the image has everything
head_setup_commands: []
