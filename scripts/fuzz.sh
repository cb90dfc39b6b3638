#!/usr/bin/env bash
# Fuzzes the parsers under libFuzzer, on one core and with loopback alone. Needs Linux and a C++ compiler.
#
#   scripts/fuzz.sh SECONDS [TARGET...]   each target, or all, for so long; 0 only builds
#   scripts/fuzz.sh replay TARGET FILE    one input that was saved
#
# The corpus, the log and the inputs that failed stay in target/fuzz/TARGET.
set -euo pipefail

# Cargo calls this script in place of rustc for our crate alone, so it reuses the dependencies of `cargo test`.
if [[ ${1:-} == *rustc ]]; then
  exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=3,inline-8bit-counters,pc-table}
fi

root=$(cd "$(dirname "$0")/.." && pwd)
built=${CARGO_TARGET_DIR:-$root/target}
fuzzer=$built/debug/examples/guided

build() {
  (cd "$root" && RUSTC_WORKSPACE_WRAPPER=$root/scripts/fuzz.sh cargo build --features guided-fuzzing --example guided)
}

isolated() { # target, libFuzzer's arguments
  mkdir -p "$built/fuzz/$1/corpus"
  # shellcheck disable=SC2016 # The inner shell expands these.
  FUZZ_TARGET=$1 FUZZ_CORPUS=$built/fuzz/$1/corpus TMPDIR=$scratch nice unshare --map-root-user --net \
    sh -ec 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"' sh "$fuzzer" -timeout=10 "${@:2}"
}

guide() { # seconds, target
  local own=$built/fuzz/$2 verdict=ok
  mkdir -p "$own"
  isolated "$2" -max_total_time="$1" -print_final_stats=1 -artifact_prefix="$own/" "$own/corpus" &>"$own/log" ||
    verdict="FAILED, see $own/log"
  awk -v target="$2" -v verdict="$verdict" '
    /^#[0-9]+.* cov: / { edges = $0; sub(/.* cov: /, "", edges); if ($2 == "INITED") first = edges }
    /^stat::number_of_executed_units/ { inputs = $2 }
    END { printf "%-22s %8d inputs, edges %5d -> %5d  %s\n", target, inputs, first, edges, verdict }' "$own/log"
  [ "$verdict" = ok ]
}

if ! [[ ${1:-} =~ ^[0-9]+$ || (${1:-} == replay && $# == 3) ]]; then
  echo "usage: $0 SECONDS [TARGET...], or $0 replay TARGET FILE" >&2
  exit 2
fi
[ -n "${FUZZ_NO_BUILD:-}" ] || build
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ "$1" = replay ]; then
  isolated "$2" "$3"
elif [ "$1" -gt 0 ]; then
  targets=("${@:2}")
  [ $# -gt 1 ] || mapfile -t targets < <(env -u FUZZ_TARGET "$fuzzer")
  status=0
  for target in "${targets[@]}"; do
    guide "$1" "$target" || status=1
  done
  exit "$status"
fi
