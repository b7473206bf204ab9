# shellcheck shell=bash
# Fetches Debian packages, foreign and source ones included, through a private apt state, so that
# the machine's own package database does not change. Source this file.

CACHE=${PMUCTL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pmuctl-dev}
APT_STATE=$CACHE/apt

say() { printf '%s\n' "$*" >&2; }

# Runs an apt tool as if nothing were installed, so that dependencies resolve in full.
private_apt() {
    "$1" -q -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$APT_STATE/sources" \
        -o Dir::State::Lists="$APT_STATE/lists" -o Dir::State::status="$APT_STATE/status" \
        -o Dir::Cache="$APT_STATE/cache" -o APT::Sandbox::User="$(id -un)" \
        -o APT::Architectures::=amd64 -o APT::Architectures::=i386 -o Acquire::Retries=3 "${@:2}"
}

# Copies the machine's Debian sources, adds their source packages and reads the indexes, once a run.
refresh_apt() {
    [ -z "${APT_REFRESHED:-}" ] || return 0
    mkdir -p "$APT_STATE"/{sources,lists/partial,cache/archives/partial}
    : >"$APT_STATE/status"
    if [ -f /etc/apt/sources.list.d/debian.sources ]; then
        sed 's/^Types:.*/Types: deb deb-src/' /etc/apt/sources.list.d/debian.sources \
            >"$APT_STATE/sources/debian.sources"
    else
        sed -n 's/^deb \(.*\)/deb \1\ndeb-src \1/p' /etc/apt/sources.list >"$APT_STATE/sources/debian.list"
    fi
    private_apt apt-get update >&2
    APT_REFRESHED=1
}

# unpack FOLDER PACKAGE...: the packages' files, without their dependencies.
unpack() {
    local debs deb
    debs=$(mktemp -d)
    (cd "$debs" && private_apt apt-get download "${@:2}" >&2)
    mkdir -p "$1"
    for deb in "$debs"/*.deb; do dpkg-deb -x "$deb" "$1"; done
    rm -rf "$debs"
}

# unpack_with_dependencies FOLDER PACKAGE...
unpack_with_dependencies() {
    local packages
    mapfile -t packages < <(private_apt apt-get --simulate --no-install-recommends install "${@:2}" |
        awk '$1 == "Inst" { print $2 }')
    unpack "$1" "${packages[@]}"
}

# unpack_source FOLDER PACKAGE: the source tree, with Debian's patches applied.
unpack_source() {
    local files
    files=$(mktemp -d)
    (cd "$files" && private_apt apt-get source --download-only "$2" >&2)
    dpkg-source --no-check --no-copy -x "$files"/*.dsc "$1" >&2
    rm -rf "$files"
}

# cached NAME KEY COMMAND...: runs `COMMAND... FOLDER` unless $CACHE/NAME was finished under KEY.
cached() {
    local folder=$CACHE/$1
    [ "$(cat "$folder/.finished" 2>/dev/null)" != "$2" ] || return 0
    say "building $folder"
    refresh_apt
    rm -rf "$folder"
    "${@:3}" "$folder"
    printf '%s' "$2" >"$folder/.finished"
}

# Installs those of the named packages that this machine lacks. Builds that run at once wait for each other.
install_missing() (
    local package missing=() sudo=()
    mkdir -p "$CACHE"
    exec 8>"$CACHE/install.lock"
    flock 8
    for package in "$@"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    say "installing ${missing[*]}"
    # A service that a package starts must not inherit the lock.
    # A broken third-party source must not stop us; the install fails if Debian's own is broken.
    "${sudo[@]}" apt-get -q update >&2 8>&- || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qy --no-install-recommends install "${missing[@]}" >&2 8>&-
)
