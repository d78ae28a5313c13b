#!/bin/sh
# Run the tests of this folder beside three throwaway ssh hosts. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/../.."

export PATH="$PATH:/usr/sbin"
for program in sshd ssh rsync ip ps; do
    if ! command -v $program >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install --yes -qq openssh-server rsync iproute2 procps
    fi
done
exec tests/cluster/test-hosts 3 python -B -m pytest -p no:cacheprovider tests/cluster "$@"
