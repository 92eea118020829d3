#!/bin/sh
# Puts nats-server at build/nats/nats-server, for the cluster's tests and for `make binary`. It comes from conda-forge,
# or else from Debian 13, whose program also runs on Debian 12. Nothing is installed in the system.
set -eu
cd "$(dirname "$0")/../.."
target=$PWD/build/nats/nats-server
[ ! -x "$target" ] || exit 0

mkdir -p build/nats
work=$(mktemp -d "$PWD/build/nats/work.XXXXXX")
trap 'rm -rf "$work"' EXIT

if micromamba create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
    'nats-server>=2.10.27' >/dev/null 2>&1; then
    program=$work/conda/bin/nats-server
else
    # shellcheck disable=SC2016 # apt expands it
    mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
    if [ -z "$mirror" ]; then
        echo "conda-forge gave no nats-server, and apt knows no Debian mirror. Name one in DEBIAN_MIRROR." >&2
        exit 1
    fi
    mkdir -p "$work/lists/partial" "$work/cache" "$work/none"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$work/sources.list"
    set -- -qq -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none" \
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Dir::State::Status=/dev/null \
        -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update
    (cd "$work" && apt-get "$@" download nats-server && dpkg-deb --extract nats-server_*.deb debian)
    program=$(find "$work/debian/usr" -type f -name nats-server -perm -u+x)
fi
"$program" --version
cp "$program" "$work/nats-server"
mv "$work/nats-server" "$target"
