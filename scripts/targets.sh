# shellcheck shell=bash
# Release builds for x86_64, and for i586, which needs no SSE. Source this file after
# scripts/debian.sh, with ROOT set to the top of the source.

# Debian's compiler, because rustup may have no 32-bit target and no library source.
build_rust_32() {
    local needs
    mapfile -t needs < <(private_apt apt-cache depends --recurse --important rustc-web |
        grep -E '^(libstd-rust-web-[0-9.]+|libllvm[0-9]+|libz3-[0-9]+|libedit2)$' | sort -u)
    unpack "$1" rustc-web rust-web-src libstd-rust-web-dev libstd-rust-web-dev:i386 "${needs[@]}"
}

# prepare_target ARCH
prepare_target() {
    [ "$1" != x86_64 ] || return 0
    install_missing gcc-multilib
    cached rust-32 1 build_rust_32
}

# target_folder ARCH: 32 bits have their own, so that both can be built at once.
target_folder() { if [ "$1" = x86_64 ]; then echo "$ROOT/target/cross"; else echo "$ROOT/target/cross-32"; fi; }

# built_for ARCH: the folder that its programs and libraries are built in.
built_for() { printf '%s\n' "$(target_folder "$1")/$1-unknown-linux-gnu/release"; }

# cargo_for ARCH COMMAND ARGUMENT...
cargo_for() (
    local rust=$CACHE/rust-32/usr options=(--target "$1-unknown-linux-gnu" --target-dir "$(target_folder "$1")")
    [ "$1" = x86_64 ] || export RUSTC=$rust/bin/rustc LD_LIBRARY_PATH=$rust/lib/x86_64-linux-gnu
    if [ "$1" = i586 ]; then
        export RUSTC_BOOTSTRAP=1
        options+=(-Zbuild-std)
    fi
    cargo "$2" --quiet --release --locked --manifest-path "$ROOT/Cargo.toml" "${options[@]}" "${@:3}"
)
