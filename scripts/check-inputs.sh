#!/usr/bin/env bash
# Fails if the Action was given an input that it does not declare. GitHub only warns, so a misspelt policy would be
# dropped. INPUTS holds toJSON(inputs), which has one name a line. Its values may be secret, so none is printed.
set -euo pipefail

declared=$(sed -n '/^inputs:/,/^outputs:/s/^  \([a-z-]*\):.*/\1/p' "$(dirname "$0")/../action.yml")
given=$(sed -n 's/^ *"\([^"]*\)":.*/\1/p' <<<"$INPUTS")
if [ -z "$given" ]; then
  echo "counterfoil: cannot read the names of the inputs, so a misspelt one could go unnoticed" >&2
  exit 2
fi

status=0
while IFS= read -r name; do
  # As for GitHub, case does not count.
  if ! grep -qixF -e "$name" <<<"$declared"; then
    echo "counterfoil: unknown input '${name//[^[:alnum:] _-]/?}'; use one of: ${declared//$'\n'/, }" >&2
    status=2
  fi
done <<<"$given"
exit "$status"
