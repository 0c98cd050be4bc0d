#!/usr/bin/env bash
# Prints the version of this checkout: that of its tag, such as 0.1.0 for v0.1.0, or else
# the coming one with the count and name of its commits, such as 0.1.0-dev.412.g34a8115.
set -euo pipefail
cd "$(dirname "$0")/../.."
coming=$(sed -n 's/^version = "\(.*\)"$/\1/p' sdk/python/pyproject.toml)

if [ ! -e .git ] || ! commit=$(git rev-parse --short=7 HEAD 2>/dev/null); then
	echo "$coming"
elif tag=$(git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null); then
	echo "${tag#v}"
else
	echo "$coming-dev.$(git rev-list --count HEAD).g$commit"
fi
