# cluster.yaml for AWS, with workers that come and go. It fits Ray's schema, and has never been launched.
# Fill in the image, then run `ray up examples/cluster/aws.yaml` in the project's root. It needs boto3 here.
cluster_name: reach
max_workers: 8

provider:
  type: aws
  region: us-west-2
  # `ray down` stops the head rather than delete it, so the next `ray up` finds Redis's data.
  cache_stopped_nodes: true

auth:
  ssh_user: ubuntu

auth_mode: token

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: &image ami-00000000000000000 # FILL IN: Ubuntu 24.04 in your region.
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 100, VolumeType: gp3, Encrypted: true, DeleteOnTermination: false}
  worker:
    min_workers: 2
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m7i.xlarge
      ImageId: *image
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 40, VolumeType: gp3, Encrypted: true}

file_mounts:
  ~/reach/app: examples/cluster/app # Your app's folder, with its reach.yaml, requirements.txt and .env.
  ~/reach/package/actors: actors
  ~/reach/package/adapters: adapters
  ~/reach/package/fabric: fabric
  ~/reach/package/protocols: protocols
  ~/reach/package/reach_fabric: reach_fabric
  ~/reach/package/scripts: scripts
  ~/reach/package/constraints.txt: constraints.txt
  ~/reach/package/pyproject.toml: pyproject.toml
  ~/reach/package/README.md: README.md
rsync_exclude: [.git, .venv, .reach, __pycache__]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get -o DPkg::Lock::Timeout=600 install --yes -qq python3-venv
  - sh ~/reach/package/scripts/node.sh install ~/reach/data

head_setup_commands:
  - python -m pip install --quiet boto3

head_start_ray_commands:
  - reach-node head
  - reach-node deploy pipeline:app # Your app's MODULE:APP.

worker_start_ray_commands:
  - reach-node worker
