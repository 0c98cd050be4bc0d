#!/usr/bin/env bash
# Builds buf and its Go plugins into the directory given.
set -euo pipefail
export GOBIN GOTOOLCHAIN=auto
GOBIN=$(realpath -m "$1")
go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
go install connectrpc.com/connect/cmd/protoc-gen-connect-go@v1.21.1
go install github.com/bufbuild/buf/cmd/buf@v1.75.0
