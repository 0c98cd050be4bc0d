# Slow things (gVisor, the image, linters, SDKs) are built once for each version
# of their recipe, and kept in the user's cache. See deploy/cached.sh.
TOOLS  := .tools
VENV   := $(TOOLS)/sdks/venv/bin
CACHED := deploy/cached.sh

PREFIX  := /usr/local
VERSION := $(shell deploy/package/version.sh)
LDFLAGS := -s -w
NATIVE  := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
ARCH    := $(NATIVE)

# What is built for another ARCH is kept apart.
CROSS := $(filter-out $(NATIVE),$(ARCH))
BUILT := $(if $(CROSS),$(TOOLS)/$(CROSS),.)
LIB   := $(BUILT)/lib/skerry

.PHONY: build dist install demo test test-long test-firecracker soak lint unit e2e bench bench-region generate clean
.PHONY: host qemu chromium console-tools xterm parts seed wheel skerry guest gvisor kernel image sdks frameworks mcp registry languages seaweedfs promtool

build: skerry guest gvisor kernel image

# Neither has the image or the guest kernel, which `skerry setup` prepares.
dist: parts wheel
	@deploy/package/dist.sh $(BUILT) $(ARCH) $(VERSION) dist

install: parts
	deploy/package/install.sh $(BUILT) "$(PREFIX)" "$(DESTDIR)$(PREFIX)"
	@echo "Installed. To run sandboxes on this host, next run: skerry setup"

demo: build sdks
	$(VENV)/python tools/test/demo/demo.py bin/skerry

test: lint unit e2e
	@echo "NOT run: the longest tests (make test-long), and the Firecracker suite (make test-firecracker)."

# Adds the tests that call long, such as those of the packages, backups, pressure and random faults.
test-long: dist
	@$(MAKE) --no-print-directory e2e SHORT=

# Needs FIRECRACKER_BIN and JAILER_BIN.
test-firecracker:
	@go run ./tools/test/kvmlab -check
	@$(MAKE) --no-print-directory build sdks registry qemu
	go run ./tools/test/kvmlab

lint: sdks console-tools
	@$(CACHED) tools/toolchain/lint $(TOOLS)/lint
	go vet -tags e2e,firecracker,soak ./...
	$(TOOLS)/lint/golangci-lint run
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy
	$(TOOLS)/console/node_modules/.bin/tsc --project gateway/console
	$(TOOLS)/console/node_modules/.bin/biome ci --error-on-warnings

# When a voter's address changes, hashicorp/raft reads that voter's unchanged ID without its
# lock. So the test of such a change runs without the race detector.
RACY := '^TestASchedulerMovesToAnotherAddress$$'
unit: build seed sdks languages qemu seaweedfs promtool
	go test -race -skip $(RACY) ./...
	go test -run $(RACY) ./tools/skerry

SHORT := -short
e2e: build sdks frameworks mcp registry seaweedfs console-tools chromium
	go test -tags e2e $(SHORT) -count=1 -parallel 3 -timeout 30m ./tools/test/e2e/...

# FAULTS and SEED may be set. A seed of 0 picks one, which the log shows.
soak: build
	GOCACHE="$$(go env GOCACHE)" go test -tags e2e,soak -count=1 -timeout 0 -v -run 'TestSoak' ./tools/test/e2e -args -faults=$(or $(FAULTS),200) -seed=$(or $(SEED),0)

# PARTS, CHART, FLAGS and the variables of run.sh may be set; see docs/performance.md.
bench: PARTS = latency,sdk,refill,burst,files
bench: build sdks
	tools/ops/bench/run.sh bin/skerry --js-sdk $(TOOLS)/sdks --chart '$(CHART)' --parts $(PARTS) $(FLAGS)

bench-region: skerry
	@deploy/host-packages.sh --strace
	go run ./tools/test/regionbench $(if $(PARTS),-only $(PARTS))

# Run after changing a .proto file; the output is committed.
generate: host
	@$(CACHED) tools/toolchain/protoc $(TOOLS)/protoc
	cd proto && PATH="$(abspath $(TOOLS))/protoc:$$PATH" buf generate

clean:
	rm -rf bin lib dist gateway/console/static/xterm $(TOOLS)

host:
	@deploy/host-packages.sh $(if $(CROSS),--cross $(CROSS))

qemu: host
	@deploy/host-packages.sh --qemu

chromium: host
	@deploy/host-packages.sh --chromium

parts: skerry guest gvisor seed

GO_BUILD = go build -trimpath -ldflags '$(LDFLAGS) -X skerry.dev/skerry/proto/release.stamp=$(VERSION)'

# Packages for any ARCH need this host's command too, which writes the completions.
skerry: xterm
	CGO_ENABLED=0 $(GO_BUILD) -o bin/skerry ./tools/skerry
	$(if $(CROSS),CGO_ENABLED=0 GOARCH=$(CROSS) $(GO_BUILD) -o $(BUILT)/bin/skerry ./tools/skerry)

# The console embeds this.
xterm: host
	@$(CACHED) deploy/xterm $(TOOLS)/xterm
	@mkdir -p gateway/console/static/xterm && cp $(TOOLS)/xterm/* gateway/console/static/xterm/

guest: host
	@GOARCH=$(ARCH) deploy/guest-image.sh $(LIB)

gvisor: host
	@$(CACHED) deploy/gvisor $(LIB)/gvisor $(CROSS)

seed: host
	@$(CACHED) deploy/seed $(LIB)/seed $(CROSS)

wheel: host
	@$(CACHED) tools/toolchain/wheel $(TOOLS)/wheel
	@rm -f dist/*.whl
	@cd sdk/python && ../../$(TOOLS)/wheel/bin/hatchling build -t wheel -d ../../dist >/dev/null

kernel: host
	@$(CACHED) deploy/kernel $(LIB)/kernel

image: host
	@$(CACHED) deploy/image $(LIB)/image

sdks: host
	@$(CACHED) tools/toolchain/sdks $(TOOLS)/sdks

frameworks: host
	@$(CACHED) tools/toolchain/frameworks $(TOOLS)/frameworks

console-tools: host
	@$(CACHED) tools/toolchain/console $(TOOLS)/console

mcp: host
	@$(CACHED) tools/toolchain/mcp $(TOOLS)/mcp

registry: host
	@$(CACHED) tools/toolchain/registry $(TOOLS)/registry

# What the interpreter's tests run besides Python, Node.js and Bash.
languages: host
	@$(CACHED) tools/toolchain/typescript $(TOOLS)/typescript
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/r $(TOOLS)/r; \
	else echo "The tests of Jupyter kernels will NOT be run: install micromamba."; fi

# Debian has no SeaweedFS. The tests also take a `weed` from PATH.
seaweedfs:
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/seaweedfs $(TOOLS)/seaweedfs; \
	elif ! command -v weed >/dev/null; then echo "The S3 tests will NOT be run: install micromamba, or SeaweedFS."; fi

# The tests also take one from PATH.
promtool: host
	@if command -v apt-get >/dev/null; then $(CACHED) tools/toolchain/promtool $(TOOLS)/promtool; \
	elif ! command -v promtool >/dev/null; then echo "The alerts will NOT be checked: install promtool."; fi
