#!/bin/sh
# debian.sh SUITE FOLDER PACKAGE...: unpacks those packages of a Debian release, and all that they depend on, into FOLDER.
# Nothing is installed in the system, and no package's scripts run. FOLDER/packages lists names and versions.
set -eu
suite=$1 folder=$2
shift 2
packages=$*

# shellcheck disable=SC2016 # apt expands it
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if [ -z "$mirror" ] || [ ! -f $keyring ]; then
    echo "This needs apt, the package debian-archive-keyring and a Debian mirror, which DEBIAN_MIRROR can name." >&2
    exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$work/none" "$folder"
echo "deb [signed-by=$keyring] $mirror $suite main" >"$work/sources.list"
# The machine's own apt hooks may clean its cache, or run as root only.
echo '#clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success; #clear DPkg::Post-Invoke;' >"$work/apt.conf"
set -- -qq -c "$work/apt.conf" -o "Dir::Etc::SourceList=$work/sources.list" -o "Dir::Etc::SourceParts=$work/none" \
    -o "Dir::State=$work" -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Dir::State::Status=/dev/null \
    -o Debug::NoLocking=true -o Acquire::Retries=3 -o "APT::Sandbox::User=$(id -un)"
apt-get "$@" update
# shellcheck disable=SC2086 # a list of names
apt-get "$@" install --download-only --no-install-recommends $packages
for package in "$work"/cache/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder"
    dpkg-deb --show "$package"
done >"$work/packages"
mv "$work/packages" "$folder/packages"
