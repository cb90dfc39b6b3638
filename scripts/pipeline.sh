#!/usr/bin/env bash
# The steps that the pipelines of GitHub, Forgejo and GitLab share. COUNTERFOIL_TASK is review, fix or approval.
#
#   pipeline.sh pack DIR                   leaves DIR/kit.tar, with the binary and this script, and prints its SHA-256
#   pipeline.sh agent SERVICE              runs the task; SERVICE is github or gitlab
#   pipeline.sh resume SERVICE BUNDLE WHO  approves the calls that wait in BUNDLE, and goes on
#   pipeline.sh publish BUNDLE             verifies BUNDLE, and posts it
#
# All but the first run from an unpacked kit.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
counterfoil=$here/counterfoil
task=${COUNTERFOIL_TASK:-}

fail() {
  echo "counterfoil: $1" >&2
  exit 2
}

# This comes first in a pipeline, so that a missing setting costs neither a build nor tokens.
check_settings() {
  case $task in
    review) ;;
    fix) [ -n "${COUNTERFOIL_INPUT_CHECK:-}" ] || fail "the task fix needs the input check, the command that builds and tests." ;;
    approval) [ -n "${COUNTERFOIL_INPUT_PROMPT:-}" ] || fail "the task approval needs the input prompt." ;;
    *) fail "the input task must be review, fix or approval." ;;
  esac
  [ -n "${COUNTERFOIL_PUBLIC_KEY:-}" ] ||
    fail "set the variable COUNTERFOIL_PUBLIC_KEY to the text of counterfoil.pub. Nothing is published without it."
}

pack() { # folder
  check_settings
  [ -x "$1/counterfoil" ] || "$here/ci-binary.sh" install "$1" >&2
  tar -cf "$1/kit.tar" -C "$1" counterfoil -C "$here" pipeline.sh
  sha256sum <"$1/kit.tar" | cut -d ' ' -f 1
}

# Runs the project's own build as any job would, outside the sandbox, but without our keys in its variables.
build_passes() { # log
  (
    check=$COUNTERFOIL_INPUT_CHECK
    unset "${!COUNTERFOIL_@}"
    bash -ec "$check" </dev/null
  ) 2>&1 | tee "$1"
}

# A hosted runner has no files of the organisation's, so its policy arrives in variables.
unpack_policy() {
  # The workflows use another name for the key, so that an unset variable does not blank a runner's own.
  [ -z "${COUNTERFOIL_ORG_POLICY_SIGNER:-}" ] || export COUNTERFOIL_ORG_POLICY_KEY=$COUNTERFOIL_ORG_POLICY_SIGNER
  local policy=${COUNTERFOIL_ORG_POLICY_BASE64:-} signature=${COUNTERFOIL_ORG_POLICY_SIGNATURE:-}
  [ -n "$policy$signature" ] || return 0
  if [ -z "$policy" ] || [ -z "$signature" ] || [ -z "${COUNTERFOIL_ORG_POLICY_KEY:-}" ]; then
    fail "set all of COUNTERFOIL_ORG_POLICY_BASE64, COUNTERFOIL_ORG_POLICY_SIGNATURE and COUNTERFOIL_ORG_POLICY_KEY."
  fi
  [ -z "${COUNTERFOIL_ORG_POLICY:-}" ] ||
    fail "both COUNTERFOIL_ORG_POLICY and COUNTERFOIL_ORG_POLICY_BASE64 are set. Keep one of them."
  export COUNTERFOIL_ORG_POLICY=$here/policy.toml
  tr -d '[:space:]' <<<"$policy" | base64 -d >"$COUNTERFOIL_ORG_POLICY" ||
    fail "COUNTERFOIL_ORG_POLICY_BASE64 is not base64. Set it to the output of: base64 <policy.toml"
  printf '%s\n' "$signature" >"$COUNTERFOIL_ORG_POLICY.minisig"
  unset COUNTERFOIL_ORG_POLICY_BASE64 COUNTERFOIL_ORG_POLICY_SIGNATURE
}

# The credential is lines of NAME=VALUE, or on GitLab the path of a file of them. No message may quote a line.
unpack_credential() {
  local lines=${COUNTERFOIL_ARCHIVE_CREDENTIAL:-} line
  local names='AWS_ACCESS_KEY_ID|AWS_SECRET_ACCESS_KEY|AWS_SESSION_TOKEN|AZURE_STORAGE_KEY|AZURE_STORAGE_SAS_TOKEN'
  local form="^(export +)?($names) *= *[\"']?([^\"'[:space:]]+)[\"']?[[:space:]]*\$"
  [ -n "$lines" ] || return 0
  [ ! -f "$lines" ] || lines=$(<"$lines")
  # A credential that the project has for its own work must not mix with this one.
  unset COUNTERFOIL_ARCHIVE_CREDENTIAL AWS_SESSION_TOKEN AZURE_STORAGE_KEY
  while read -r line; do
    if [[ $line =~ $form ]]; then
      export "${BASH_REMATCH[2]}=${BASH_REMATCH[3]}"
    elif [[ $line == [^#$'\r']* ]]; then
      fail "each line of COUNTERFOIL_ARCHIVE_CREDENTIAL must be NAME=VALUE, with a name among ${names//|/, }."
    fi
  done <<<"${lines#$'\xef\xbb\xbf'}"
}

run() { # service
  [ -n "${COUNTERFOIL_SIGNING_KEY:-}" ] ||
    fail "no signing key reached this job, so its result could not be published. Store counterfoil.key as COUNTERFOIL_SIGNING_KEY."
  # A cancelling runner signals only the step's own process.
  exec "$counterfoil" ci "$1"
}

agent() { # service
  [ -z "${COUNTERFOIL_FORGE_TOKEN:-}" ] ||
    fail "COUNTERFOIL_FORGE_TOKEN reached the agent's job. Limit that variable to the environment counterfoil-publish."
  case $task in
    review)
      : "${COUNTERFOIL_INPUT_PROMPT:=Review what this request changes since its base. Report each defect as a finding.}"
      : "${COUNTERFOIL_INPUT_POLICY:=read-only}"
      export COUNTERFOIL_INPUT_FINDINGS=true
      ;;
    fix)
      if build_passes "$here/build.log"; then
        echo "counterfoil: the build passes, so there is nothing to fix."
        return
      fi
      : "${COUNTERFOIL_INPUT_PROMPT:=The build fails. Fix the cause without weakening a test, and explain the fix.}"
      : "${COUNTERFOIL_INPUT_POLICY:=edit}"
      export COUNTERFOIL_INPUT_CONTEXT_FILE=$here/build.log
      ;;
    approval) export COUNTERFOIL_INPUT_DETAILS=true COUNTERFOIL_INPUT_TOLERATE=3 ;;
  esac
  export COUNTERFOIL_INPUT_PROMPT COUNTERFOIL_INPUT_POLICY
  # After the build, which must not get the credential.
  unpack_policy
  unpack_credential
  run "$1"
}

resume() { # service, bundle, approver
  unpack_policy
  unpack_credential
  "$counterfoil" approve "$2" --all --yes --by "$3"
  export COUNTERFOIL_INPUT_RESUME=$2 COUNTERFOIL_INPUT_PROMPT=
  run "$1"
}

publish() { # bundle
  local form=(--as pull-request)
  [ "$task" != review ] || form=(--as review)
  [ -z "${COUNTERFOIL_TITLE:-}" ] || form+=("--title=$COUNTERFOIL_TITLE")
  exec "$counterfoil" publish "$1" "${form[@]}" "--name=${COUNTERFOIL_NAME:-$task}" --stopped
}

case "${1:-} $#" in
  "pack 2" | "agent 2" | "resume 4" | "publish 2") "$@" ;;
  *) fail "usage: pipeline.sh pack DIR | agent SERVICE | resume SERVICE BUNDLE WHO | publish BUNDLE" ;;
esac
