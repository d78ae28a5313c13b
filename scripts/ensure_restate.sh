#!/bin/sh
# Put Restate's server, a peer in the benchmarks, in VENV/tools/bin. Nothing is installed outside VENV.
set -eu
version=1.8.1
tools=$1/tools

"$tools/bin/restate-server" --version 2>/dev/null | grep -qF " $version" && exit 0
command -v npm >/dev/null || { echo "The benchmarks need npm, to install Restate." >&2 && exit 1; }
mkdir -p "$tools/bin" "$tools/restate"
# Its one install script only reports the installation to a third party.
npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$tools/restate" "@restatedev/restate-server@$version"
# The package's own command would start it as a child of Node.
cd "$tools/bin"
ln -sf ../restate/node_modules/@restatedev/restate-server-*/bin/restate-server restate-server
