#!/usr/bin/env bash
# Builds golangci-lint into the directory given.
set -euo pipefail
GOBIN=$(realpath -m "$1") GOTOOLCHAIN=auto go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
