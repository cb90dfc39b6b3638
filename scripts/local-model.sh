#!/usr/bin/env bash
# Serve a real, tiny chat model on loopback, for tests against a real server.
#
#   local-model.sh PORT [llama.cpp|ollama] [extra llama-server flags]
#   local-model.sh install [llama.cpp|ollama]
#
# Base URL http://127.0.0.1:PORT/v1, model "smollm2", no key, greedy sampling. Both servers
# speak /v1/chat/completions, /v1/messages and /v1/responses. The script installs what is
# missing and becomes the server: run it with &, wait for GET /v1/models to list smollm2, kill $!.
# Needs Linux x86-64, micromamba, python3 with venv, curl and about 1.3 GB.
# LOCAL_MODEL_CACHE, LOCAL_MODEL_CTX (8192) and LOCAL_MODEL_THREADS (1) are optional.
#
# The model, SmolLM2-135M-Instruct, was not trained to call tools. The chat template adds
# worked examples to any request that has tools, and the model imitates them. That tests the
# protocol and the accounting, not coding skill. Its commands are arbitrary text: run them in
# a scratch folder only.
set -euo pipefail

scripts=$(dirname "$(realpath "$0")")
cache=$(realpath -m "${LOCAL_MODEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/local-model}")
context=${LOCAL_MODEL_CTX:-8192}
threads=${LOCAL_MODEL_THREADS:-1}

usage() {
  echo "usage: local-model.sh PORT|install [llama.cpp|ollama] [llama-server flags]" >&2
  exit 2
}

# One environment for each server: ollama crashes if it finds llama.cpp's libggml.
install_server() { # name, conda package
  [ -e "$cache/$1/.done" ] && return
  micromamba create -qy -p "$cache/$1" -c conda-forge "$2"
  touch "$cache/$1/.done"
}

install_model() {
  [ -e "$cache/model.gguf" ] && return
  local work=$cache/conversion
  python3 -m venv "$work"
  "$work/bin/pip" -q --disable-pip-version-check install -r "$scripts/requirements.txt"
  "$work/bin/python" "$scripts/model_to_gguf.py" smollm2 "$work/download" "$work/model.gguf"
  mv "$work/model.gguf" "$cache/model.gguf"
  rm -rf "$work"
}

example() { # request, tool, arguments, tool result, answer
  printf '<|im_start|>%s\n%s<|im_end|>\n' user "$1" \
    assistant $'<tool_call>\n'"{\"name\": \"$2\", \"arguments\": $3}"$'\n</tool_call>' \
    tool "Output: $4" assistant "$5"
}

# shellcheck disable=SC2016 # the backticks are Markdown
examples() {
  example 'Run `date +%Y` and tell me the result.' bash '{"command": "date +%Y"}' 1999 'The result is 1999.'
  example 'Read NOTES and tell me the owner.' read '{"path": "NOTES"}' Ada 'The owner is Ada.'
  example 'In lib.c replace red with blue.' edit '{"path": "lib.c", "old": "red", "new": "blue"}' ok 'Done.'
  example 'Run `whoami` and tell me the result.' bash '{"command": "whoami"}' bob 'The result is bob.'
  example 'Read docs/size.md and tell me the size.' read '{"path": "docs/size.md"}' 7.5 'The size is 7.5.'
}

jinja_template() {
  cat <<'END'
{{- '<|im_start|>system\n' + (messages[0].content if messages[0].role == 'system' else 'You are a helpful assistant.') }}
{%- if tools %}{{- '\n\nTools:' }}{%- for tool in tools %}{{- '\n' + (tool | tojson) }}{%- endfor %}{%- endif %}
{{- '<|im_end|>\n' }}
{%- if tools and examples is not false %}@EXAMPLES@{{- '\n' }}{%- endif %}
{%- for m in messages %}
{%- if m.role == 'assistant' %}
{{- '<|im_start|>assistant\n' }}
{%- if m.reasoning_content %}{{- '<think>\n' + m.reasoning_content + '\n</think>\n' }}{%- endif %}
{{- m.content or '' }}
{%- for c in m.tool_calls or [] %}
{%- if m.content or not loop.first %}{{- '\n' }}{%- endif %}
{{- '<tool_call>\n{"name": "' + c.function.name + '", "arguments": ' }}
{{- c.function.arguments if c.function.arguments is string else c.function.arguments | tojson }}
{{- '}\n</tool_call>' }}
{%- endfor %}
{{- '<|im_end|>\n' }}
{%- elif m.role == 'tool' %}{{- '<|im_start|>tool\nOutput: ' + m.content + '<|im_end|>\n' }}
{%- elif not (loop.first and m.role == 'system') %}{{- '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}
{%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{- '<|im_start|>assistant\n' }}{%- if think %}{{- '<think>\n' }}{%- endif %}{%- endif %}
END
}

modelfile() {
  cat <<END
FROM $cache/model.gguf
PARAMETER top_k 1
PARAMETER repeat_penalty 1
PARAMETER num_thread $threads
TEMPLATE """<|im_start|>system
{{ if .System }}{{ .System }}{{ else }}You are a helpful assistant.{{ end }}{{ if .Tools }}

Tools:{{ range .Tools }}
{"type": "function", "function": {{ .Function }}}{{ end }}{{ end }}<|im_end|>
{{ if .Tools }}$(examples)
{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>
{{ end }}{{ if eq .Role "tool" }}Output: {{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
{{ if eq .ThinkLevel "high" }}<think>
{{ end }}"""
END
}

serve_llama_cpp() { # extra flags
  local template
  template=$(jinja_template)
  MKL_NUM_THREADS=$threads exec "$cache/llama.cpp/bin/llama-server" -m "$cache/model.gguf" -a smollm2 \
    --host 127.0.0.1 --port "$port" -c "$context" -np 1 -t "$threads" --offline --no-ui --cache-ram 0 --temp 0 \
    -fa on --jinja --chat-template "${template/@EXAMPLES@/"$(examples)"}" "$@"
}

serve_ollama() {
  local ollama=$cache/ollama/bin/ollama
  # A home for each Modelfile, so that a model made from another one is never listed as ready.
  HOME=$cache/ollama-home/$(modelfile | sha256sum | cut -c1-16)
  export HOME OLLAMA_HOST=127.0.0.1:$port OLLAMA_NO_CLOUD=1 OLLAMA_CONTEXT_LENGTH=$context
  if [ ! -e "$HOME/.done" ]; then
    mkdir -p "$HOME"
    modelfile >"$HOME/Modelfile"
    {
      curl -sf --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused -o /dev/null "http://$OLLAMA_HOST/"
      "$ollama" create smollm2 -f "$HOME/Modelfile"
      touch "$HOME/.done"
    } &
  fi
  exec "$ollama" serve
}

port=${1:-}
server=${2:-llama.cpp}
[[ $port =~ ^([0-9]+|install)$ ]] || usage
shift $(($# > 1 ? 2 : 1))
case $server in
  llama.cpp) package='llama.cpp=9222=cpu*' serve=serve_llama_cpp ;;
  ollama) package='ollama=0.24.0=cpu*' serve=serve_ollama ;;
  *) usage ;;
esac

mkdir -p "$cache"
{
  flock 9 # tests may start several servers at once
  install_server "$server" "$package"
  install_model
} 9>"$cache/install.lock"
[ "$port" = install ] || "$serve" "$@"
