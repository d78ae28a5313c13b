#!/bin/sh
# Put Celery and AutoGen, peers in the benchmarks, in VENV/peers. AutoGen needs an older protobuf than we do.
set -eu
peers=$1/peers
constraints=$(dirname "$0")/../benchmarks/peer-constraints.txt

cmp -s "$constraints" "$peers/installed" && exit 0
"$1/bin/python" -m venv "$peers"
"$peers/bin/python" -m pip install --quiet --constraint "$constraints" \
    "autogen-ext[grpc]" "celery[redis]" hiredis psutil uvloop
cp "$constraints" "$peers/installed"
