#!/bin/sh
# Put the programs that tests/services needs in VENV/tools/bin. Nothing is installed outside VENV.
set -eu
mkdir -p "$1/tools/bin"
tools=$(cd "$1/tools" && pwd)

has() {
    command -v "$1" >/dev/null 2>&1
}

is_there() {
    [ -x "$tools/bin/$1" ]
}

from_path() {
    has "$1" && ln -sf "$(command -v "$1")" "$tools/bin/$1"
}

# Only the program itself is linked, since Valkey's package also calls itself redis-server.
from_conda() {
    for conda in micromamba mamba conda; do
        if has $conda && $conda create --yes --quiet --prefix "$tools/$1" --override-channels -c conda-forge "$1"; then
            ln -sf "../$1/bin/$1" "$tools/bin/$1"
            return
        fi
    done
    return 1
}

# Unpacked rather than installed, so it needs no root and starts no service. Newer releases split promtool off.
from_debian() (
    has apt-get || exit 1
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial
    apt="apt-get -qq -o Dir::State::Lists=$scratch/lists -o Dir::Cache=$scratch -o APT::Sandbox::User=$(id -un)"
    $apt update || exit 1
    $apt download "$1" 2>/dev/null || $apt download prometheus || exit 1
    dpkg -x ./*.deb unpacked && cp "unpacked/usr/bin/$1" "$tools/bin/$1"
)

missing=
for program in jaeger-all-in-one valkey-server prometheus promtool; do
    case $program in
        promtool) source=from_debian ;; # conda-forge's prometheus package lacks it.
        *) source=from_conda ;;
    esac
    is_there $program || $source $program || from_path $program || missing="$missing $program"
done

[ -z "$missing" ] && exit 0
echo "Could not install:$missing. Put these on PATH, or install micromamba, then run make again." >&2
exit 1
