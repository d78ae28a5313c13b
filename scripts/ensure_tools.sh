#!/bin/sh
# Put the programs that tests/services needs in VENV/tools/bin. Only Chromium is installed outside VENV.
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
        if has $conda && $conda create --yes --quiet --prefix "$tools/$1" --override-channels -c conda-forge "${2:-$1}"; then
            ln -sf "../$1/bin/$1" "$tools/bin/$1"
            return
        fi
    done
    return 1
}

# Debian's packages are unpacked rather than installed, so that needs no root and starts no service.
enter_apt() {
    has apt-get || exit 1
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    mkdir -p lists/partial archives/partial
    apt="apt-get -qq -o Dir::State::Lists=$scratch/lists -o Dir::Cache=$scratch -o APT::Sandbox::User=$(id -un)"
    $apt update || exit 1
}

# Newer releases split promtool off.
from_debian() (
    enter_apt
    $apt download "$1" 2>/dev/null || $apt download prometheus || exit 1
    dpkg -x ./*.deb unpacked && cp "unpacked/usr/bin/$1" "$tools/bin/$1"
)

# With whichever libraries this machine lacks. The tests lay the whole tree over /usr, for Dovecot alone.
dovecot_from_debian() (
    enter_apt
    $apt -o Debug::NoLocking=1 install --download-only --reinstall --no-install-recommends \
        dovecot-core dovecot-imapd >/dev/null || exit 1
    mkdir -p "$tools/dovecot/usr/lib"
    ln -sfn usr/lib "$tools/dovecot/lib"
    for package in archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$tools/dovecot" || exit 1
    done
    ln -sf ../dovecot/usr/sbin/dovecot "$tools/bin/dovecot"
)

# It needs dozens of libraries and fonts in their usual places.
system_chromium() {
    if ! has chromium && has apt-get; then
        [ "$(id -u)" = 0 ] && as_root= || as_root=sudo
        $as_root apt-get -qq update &&
            $as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends \
                chromium fonts-dejavu-core >/dev/null
    fi
    has chromium
}

weed_from_conda() {
    from_conda weed seaweedfs
}

missing=
for program in jaeger-all-in-one valkey-server prometheus promtool dovecot chromium weed; do
    case $program in
        promtool) source=from_debian ;; # conda-forge's prometheus package lacks it.
        weed) source=weed_from_conda ;;
        dovecot) source=dovecot_from_debian ;;
        chromium) source=system_chromium ;;
        *) source=from_conda ;;
    esac
    is_there $program || $source $program || from_path $program || missing="$missing $program"
done

[ -z "$missing" ] && exit 0
echo "Could not install:$missing. Put these on PATH, or install micromamba, then run make again." >&2
exit 1
