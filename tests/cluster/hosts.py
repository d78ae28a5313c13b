"""The three machines that test-hosts makes, and a cluster on them from the shipped cluster.yaml."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
HEAD, *WORKERS = HOSTS = "host1", "host2", "host3"
ADDRESSES = {host: f"10.77.0.{10 + number}" for number, host in enumerate(HOSTS, 1)}


def run(*command):
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def ssh(host, command):
    return run("ssh", host, command)


def power(host, state):
    run("test-hosts", state, host.removeprefix("host"))


def cable(host, state):
    run("ip", "link", "set", host, state)


def make_bare():
    """Each host gets only what the docs ask for, and wheels in place of an index."""
    # The hosts share all files but /tmp and their homes.
    programs = Path(tempfile.mkdtemp(dir="/run"))
    search = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    redis = shutil.which("redis-server", path=search) or shutil.which("valkey-server")
    for program in (redis, shutil.which("jaeger-all-in-one")):
        (programs / Path(program).name).symlink_to(program)
    (programs / "python3").symlink_to(Path(sys.executable).resolve())
    wheels = Path(sys.prefix) / "wheels"
    settings = f"export PATH={programs}:/usr/sbin:/usr/bin:/bin PIP_NO_INDEX=1 PIP_FIND_LINKS={wheels}"
    for host in HOSTS:
        ssh(host, f"echo {shlex.quote(settings)} > .bashrc")


def filled_in(folder):
    values = {
        "head_ip": ADDRESSES[HEAD],
        "worker_ips": [ADDRESSES[host] for host in WORKERS],
        "ssh_user": "root",
        "ssh_private_key": "~/.ssh/id_ed25519",
    }
    text = re.sub(
        r"(\w+): .* # FILL IN.*",
        lambda line: f"{line[1]}: {json.dumps(values[line[1]])}",
        (ROOT / "cluster.yaml").read_text(),
    )
    (path := folder / "cluster.yaml").write_text(text)
    return path


def listeners(host):
    """The address, port and program of each socket that listens beyond loopback."""
    rows = [line.split() for line in ssh(host, "ss --no-header -lntup").splitlines()]
    found = [(*row[4].rsplit(":", 1), row[6].split('"')[1]) for row in rows]
    return [(ip, int(port), name) for ip, port, name in found if not re.search(r"127\.0\.0\.1|\[::1\]", ip)]


def programs(host):
    """What runs there, apart from ssh and this question."""
    lines = ssh(host, "exec ps -e -o stat=,args=").splitlines()
    return [line for line in lines if not line.startswith("Z") and not re.search(r"sshd|ps -e", line)]
