# A Ray cluster on machines of your own, with Redis and Jaeger on its head and an app deployed.
# Fill in the lines marked FILL IN, then run `ray up cluster.yaml` in this folder. See docs/clusters.md.
cluster_name: reach

provider:
  type: local
  head_ip: 192.0.2.10 # FILL IN
  worker_ips: [192.0.2.11, 192.0.2.12] # FILL IN

auth:
  ssh_user: ubuntu # FILL IN
  ssh_private_key: ~/.ssh/id_ed25519 # FILL IN. Ray copies it to the head.

auth_mode: token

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
  # The last word is the folder for Redis's data: choose one on a disk that lasts.
  - sh ~/reach/package/scripts/node.sh install ~/reach/data

head_start_ray_commands:
  - reach-node head
  - reach-node deploy pipeline:app # Your app's MODULE:APP.

worker_start_ray_commands:
  - reach-node worker
