#!/usr/bin/env bash
# merge-bundles.sh DIR OUT: signs one report, in OUT, over each DIR/bundle-NAME, and prints a summary.
# Fails unless every name in REPOSITORIES has its own sound bundle of a completed run.
set -euo pipefail
bundles=$1 out=$2

fail() { echo "$1" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
printf '%s\n' "${COUNTERFOIL_PUBLIC_KEY:?set this variable to the text of counterfoil.pub}" >"$work/key"
names=$(jq -er 'unique[]' <<<"${REPOSITORIES:?set this variable to a JSON array of names}")

sources=()
while read -r name; do
  [[ $name =~ ^[A-Za-z0-9_.][A-Za-z0-9_.-]*$ ]] || fail "REPOSITORIES must hold plain names, without the owner."
  [ ! -d "$bundles/bundle-$name/evidence" ] || sources+=("--from=$bundles/bundle-$name/evidence")
done <<<"$names"
[ "${#sources[@]}" -gt 0 ] || fail "No repository has a bundle."

# Exit code 6 still leaves a report, which lists the bundles that failed.
status=0
counterfoil export "${sources[@]}" --key "$work/key" --out "$out" >&2 || status=$?
[ "$status" -eq 0 ] || [ "$status" -eq 6 ] || exit "$status"
report=$out/evidence/report.json

problems=0
printf '| Repository | Ended as | Tokens |\n|---|---|--:|\n'
while read -r name; do
  facts=$(jq -r --arg path "$bundles/bundle-$name/evidence" \
    '.bundles[] | select(.path == $path) | "\(.reason) | \(.tokens)"' "$report")
  echo "| \`$name\` | ${facts:-missing or altered | unknown} |"
  [[ $facts == "completed "* ]] || problems=$((problems + 1))
done <<<"$names"
echo "| All verified | | $(jq .tokens.total "$report") |"
jq -e '[.bundles[].session] | length == (unique | length)' "$report" >/dev/null || fail "A bundle is a copy of another."
[ "$problems" -eq 0 ] || fail "Repositories without a verified, completed run: $problems."
exit "$status"
