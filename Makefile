# Slow things (gVisor, the image, linters, SDKs) are built once for each version
# of their recipe, and kept in the user's cache. See deploy/cached.sh.
LIB    := lib/skerry
TOOLS  := .tools
VENV   := $(TOOLS)/sdks/venv/bin
CACHED := deploy/cached.sh

.PHONY: build demo test lint unit e2e bench generate clean host skerry guest gvisor image sdks

build: skerry guest gvisor image

demo: build sdks
	$(VENV)/python tools/demo/demo.py bin/skerry

test: lint unit e2e

lint: sdks
	@$(CACHED) tools/toolchain/lint $(TOOLS)/lint
	go vet -tags e2e ./...
	$(TOOLS)/lint/golangci-lint run
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy

unit: build sdks
	go test -race ./...

e2e: build sdks
	go test -tags e2e -count=1 -timeout 20m ./tools/e2e/...

bench: build
	tools/bench/run.sh bin/skerry

# Run after changing a .proto file; the output is committed.
generate: host
	@$(CACHED) tools/toolchain/protoc $(TOOLS)/protoc
	cd proto && PATH="$(abspath $(TOOLS))/protoc:$$PATH" buf generate

clean:
	rm -rf bin lib $(TOOLS)

host:
	@deploy/host-packages.sh

skerry: host
	CGO_ENABLED=0 go build -trimpath -o bin/skerry ./tools/skerry

guest: host
	@deploy/guest-image.sh $(LIB)/guest.erofs

gvisor: host
	@$(CACHED) deploy/gvisor $(LIB)/gvisor

image: host
	@$(CACHED) deploy/image $(LIB)/image

sdks: host
	@$(CACHED) tools/toolchain/sdks $(TOOLS)/sdks
