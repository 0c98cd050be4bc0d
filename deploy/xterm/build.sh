#!/usr/bin/env bash
# Puts xterm.js, the console's terminal, and its licence into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$out"
cd "$work"

npm pack --silent @xterm/xterm@6.0.0 @xterm/addon-fit@0.11.0 >/dev/null
sha256sum --check --quiet <<'SUMS'
908e66e04af6c8dc6b00dd3b54de088e2e81e5ed866284fd6c2fb3c2d1c7a3f6  xterm-xterm-6.0.0.tgz
26003b4517a132b64e4ff228fd88a5fda3fff5e606c76093f6dcff772e9ecec0  xterm-addon-fit-0.11.0.tgz
SUMS

tar -xOf xterm-xterm-*.tgz package/lib/xterm.mjs >"$out/xterm.js"
tar -xOf xterm-xterm-*.tgz package/css/xterm.css >"$out/xterm.css"
tar -xOf xterm-addon-fit-*.tgz package/lib/addon-fit.mjs >"$out/addon-fit.js"
for package in *.tgz; do
	printf '%s\n\n%s\n\n' "${package%.tgz}" "$(tar -xOf "$package" package/LICENSE)"
done >"$out/LICENSE.txt"
