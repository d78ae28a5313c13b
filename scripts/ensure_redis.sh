#!/bin/sh
# Make a Redis server of version 7 or newer available, in the given virtual environment or on PATH.
set -eu
venv=$1

is_recent() {
    major=$("$1" --version 2>/dev/null | sed -n 's/.* v=\([0-9]*\).*/\1/p')
    [ "${major:-0}" -ge 7 ]
}

found() {
    is_recent "$venv/bin/redis-server" || is_recent redis-server || is_recent valkey-server
}

has() {
    command -v "$1" >/dev/null 2>&1
}

found && exit 0

# A conda package stays inside the project and needs no root, so it comes first.
for tool in micromamba mamba conda; do
    if has $tool && $tool create --yes --quiet --prefix "$venv/redis" --override-channels -c conda-forge redis-server; then
        ln -sf ../redis/bin/redis-server "$venv/bin/redis-server"
        found && exit 0
    fi
done

as_root=sudo
[ "$(id -u)" = 0 ] && as_root=
if has brew; then
    brew install redis
elif has apt-get; then
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq redis-server
elif has dnf; then
    $as_root dnf install --assumeyes valkey || $as_root dnf install --assumeyes redis
elif has pacman; then
    $as_root pacman -S --noconfirm valkey
elif has apk; then
    $as_root apk add redis
fi

found && exit 0
echo "Could not install Redis 7 or newer. Put redis-server or valkey-server on PATH, then run make again." >&2
exit 1
