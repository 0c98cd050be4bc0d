#!/usr/bin/env bash
# Installs the libraries that sdk/examples uses into the directory given.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

# The OpenAI Agents SDK pins an older E2B SDK, so it needs an environment of its own.
for name in venv openai; do
	python3 -m venv "$out/$name"
	"$out/$name/bin/pip" install --quiet --requirement "$name.txt"
done

cp package.json "$out/"
npm install --prefix "$out" --no-audit --no-fund --ignore-scripts --loglevel=error
