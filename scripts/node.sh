#!/bin/sh
# What cluster.yaml does on each machine. `install` puts this on PATH as reach-node.
#
#   install DATA_DIR           the package and the app's requirements, in ~/reach/venv
#   head [RAY_OPTION...]       start Ray's head, and Jaeger
#   worker [RAY_OPTION...]     join the head
#   deploy MODULE:APP [...]    deploy ~/reach/app; so do `reload MODULE:APP` and `doctor MODULE:APP`
#   down                       on the head: stop the app, Redis, Jaeger, and Ray on every machine
set -eu

home=$HOME/reach
venv=$home/venv
ray_port=6380 # Ray's default is Redis's.

has() {
    command -v "$1" >/dev/null 2>&1
}

pip_install() {
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

install() {
    # The .env and the data are this user's alone.
    chmod 700 "$home"
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "python3 must be 3.11 or newer")'
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    pip_install --constraint "$home/package/constraints.txt" "$home/package"
    [ ! -f "$home/app/requirements.txt" ] || (cd "$home/app" && pip_install --requirement requirements.txt)
    ln -sf "$home/package/scripts/node.sh" "$venv/bin/reach-node"
    cat >"$home/environment" <<END
export PATH="$venv/bin:\$PATH" REACH_DATA_DIR="$1" RAY_ADDRESS=auto RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
END
    line=". $home/environment"
    grep -qxF "$line" ~/.bashrc 2>/dev/null || printf '\n%s\n' "$line" >>~/.bashrc
}

# With conda's own library, so that a machine needs neither conda nor root.
from_conda_forge() {
    pip_install py-rattler
    python - "$1" "$home/programs/$1" <<'END'
import asyncio, sys, rattler
async def install(name, prefix):
    records = await rattler.solve(["conda-forge"], [name], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
asyncio.run(install(*sys.argv[1:]))
END
    ln -sf "$home/programs/$1/bin/$1" "$venv/bin/$1"
}

has_recent_redis() {
    { redis-server --version || valkey-server --version; } 2>/dev/null | grep -Eq ' v=([7-9]|[1-9][0-9])\.'
}

# Jaeger holds this file's lock for as long as it lives.
jaeger_lock=$home/jaeger.pid

jaeger_runs() {
    ! flock --nonblock "$jaeger_lock" true
}

start_jaeger() {
    setsid --fork flock --no-fork "$jaeger_lock" sh -c 'echo $$ >"$0"; exec "$1"' \
        "$jaeger_lock" "$home/package/scripts/jaeger.sh" </dev/null >"$home/jaeger.log" 2>&1
}

start_ray() {
    ray stop
    ulimit -n "$(ulimit -Hn)"
    RAY_ADDRESS='' RAY_worker_niceness=0 ray start "$@"
}

head() {
    has_recent_redis || from_conda_forge redis-server
    has jaeger-all-in-one || from_conda_forge jaeger-all-in-one
    jaeger_runs || start_jaeger
    # The second autoscaler counts the head as a worker, and so leaves one machine out.
    export RAY_enable_autoscaler_v2=0
    # The autoscaler would serve its metrics to anyone. It goes on without them if it cannot have this port.
    export AUTOSCALER_METRIC_PORT=-1
    # A lost machine is given up after about 6 seconds, not 60.
    export RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=1000 RAY_health_check_failure_threshold=3
    start_ray --head --port=$ray_port --include-dashboard=false \
        --autoscaling-config="$HOME/ray_bootstrap_config.yaml" "$@"
}

# Prints an expression over the cluster's YAML, of which the head has a copy.
from_yaml() {
    python -c "import yaml; c = yaml.safe_load(open('$HOME/ray_bootstrap_config.yaml')); print($1)"
}

on_app() {
    cd "$home/app"
    if [ -f .env ]; then set -- "$@" --env-file .env; fi
    # Spans go to the head's Jaeger, unless .env says where.
    if ! grep -Eqs '^[^#]*OTEL_(TRACES_EXPORTER|EXPORTER_OTLP_(TRACES_)?ENDPOINT)' .env; then
        export OTEL_TRACES_EXPORTER="${OTEL_TRACES_EXPORTER:-zipkin}"
    fi
    reach "$@"
}

down() {
    failed=0
    reach stop || failed=1
    if jaeger_runs; then kill "$(cat "$jaeger_lock")"; fi
    # The head goes first, or its autoscaler would start the workers again.
    ray stop --force
    # Ray may have been lost, and its Redis not.
    [ $failed = 0 ] || { RAY_ADDRESS='' reach stop && failed=0; }
    for worker in $(from_yaml "*c['provider'].get('worker_ips', [])"); do
        ssh -n -i ~/ray_bootstrap_key.pem -o StrictHostKeyChecking=accept-new -o ConnectTimeout=10 \
            "$(from_yaml "c['auth']['ssh_user']")@$worker" 'reach/venv/bin/ray stop --force' || failed=1
    done
    return $failed
}

job=${1:-}
[ $# = 0 ] || shift
case $job in
    install | head | down) "$job" "$@" ;;
    worker) start_ray --address="$RAY_HEAD_IP:$ray_port" "$@" ;;
    deploy) on_app deploy --nodes "$(from_yaml "1 + sum(t.get('min_workers', 0) for t in c['available_node_types'].values())")" "$@" ;;
    reload | doctor) on_app "$job" "$@" ;;
    *) sed -n '2,8s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
