# Slow things (gVisor, the image, linters, SDKs) are built once for each version
# of their recipe, and kept in the user's cache. See deploy/cached.sh.
TOOLS  := .tools
VENV   := $(TOOLS)/sdks/venv/bin
CACHED := deploy/cached.sh

# apt fails if it runs twice at once. deploy/host-packages.sh takes the same lock.
APT_LOCK := $(if $(wildcard /var/lib/apt),flock /var/lib/apt)

PREFIX  := /usr/local
VERSION := $(shell deploy/package/version.sh)
LDFLAGS := -s -w
NATIVE  := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
ARCH    := $(NATIVE)

# What is built for another ARCH is kept apart.
CROSS := $(filter-out $(NATIVE),$(ARCH))
BUILT := $(if $(CROSS),$(TOOLS)/$(CROSS),.)
LIB   := $(BUILT)/lib/skerry

# Go compiles a package anew for each set of flags, so builds, tests and linters all use these.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS 2>/dev/null)) -trimpath

# Builds the targets after it side by side, unless make was given its own -j. Tests are never
# run that way, since a busy host makes them time out.
TOGETHER = $(MAKE) --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j)

# Compilers use every CPU, while the image's build can use only one. They give way, or it would end last and alone.
# Collecting their garbage less often saves them about 7% of their CPU time.
NICE := GOGC=400 GOMEMLIMIT=1GiB nice

# The Go client and what it imports are modules of their own, which ./... would leave out.
MODULES  := . proto/api proto/e2b sdk/go
PACKAGES := skerry.dev/skerry/...

# A target for each extra image, such as image-desktop.
EXTRAS := $(patsubst deploy/extras/%/,image-%,$(wildcard deploy/extras/*/))

# What each kind of work needs.
FOR_BUILD := skerry guest isolates gvisor kernel image
FOR_DEMO  := skerry guest isolates gvisor image demo-sdk $(if $(wildcard /dev/kvm),kernel)
FOR_LINT  := golangci-lint sdks console-tools js-sdk
FOR_UNIT  := $(FOR_BUILD) seed sdks languages qemu seaweedfs promtool ssh
FOR_E2E   := $(FOR_BUILD) sdks frameworks mcp piston-clients registry seaweedfs console-tools chromium ssh

.PHONY: build build-stock dist install demo check test test-long test-firecracker sim sim-mutants soak unit e2e
.PHONY: test-gpu gpu-kit bench bench-region generate clean
.PHONY: js-sdk js-package
.PHONY: lint cross lint-go lint-python lint-console golangci-lint
.PHONY: host qemu buildah chromium ssh console-tools xterm parts seed wheel go-deps skerry guest gvisor kernel image
.PHONY: $(EXTRAS) engines libc isolates lab-qemu firefox desktop-sdk rclone workerd
.PHONY: demo-sdk sdks frameworks suites mcp piston-clients registry languages seaweedfs promtool old-release
.PHONY: test-host stock-host small-image sdk-wheels old-package

build:
	@+$(TOGETHER) $(FOR_BUILD) $(EXTRAS)

# Leaves out the extra images.
build-stock:
	@+$(TOGETHER) $(FOR_BUILD)

# Neither has the image or the guest kernel, which `skerry setup` prepares.
dist:
	@+$(TOGETHER) parts wheel js-package
	@deploy/package/dist.sh $(BUILT) $(ARCH) $(VERSION) dist

install:
	@+$(TOGETHER) parts
	deploy/package/install.sh $(BUILT) "$(PREFIX)" "$(DESTDIR)$(PREFIX)"
	@echo "Installed. To run sandboxes on this host, next run: skerry setup"

demo:
	@+$(TOGETHER) $(FOR_DEMO)
	$(TOOLS)/demo-sdk/bin/python tools/test/demo/demo.py bin/skerry

# Needs nothing but Go. With -short, tests that need root or something built are skipped.
# The packages include tools/test/sim, which makes a few runs of the simulation. The slow tests
# mostly wait for timers, so even two CPUs can run four packages at once.
check: lint-go
	go test -short -p 4 $(PACKAGES)

test:
	@+$(TOGETHER) $(FOR_LINT) $(FOR_UNIT) $(FOR_E2E)
	@for step in lint unit 'sim RUNS=10' e2e; do $(MAKE) --no-print-directory $$step || exit; done
	@echo "NOT run: the longest tests (make test-long), and the Firecracker suite (make test-firecracker)."

# Adds the tests that call long, such as those of the packages, backups, upgrades and random faults.
test-long: dist
	@+$(TOGETHER) $(FOR_E2E) $(EXTRAS) suites buildah firefox desktop-sdk rclone
	@$(MAKE) --no-print-directory old-release
	@$(MAKE) --no-print-directory e2e SHORT=
	@$(MAKE) --no-print-directory sim-mutants

# Needs FIRECRACKER_BIN and JAILER_BIN.
test-firecracker:
	@go run ./tools/test/kvmlab -check
	@+$(TOGETHER) $(FOR_BUILD) sdks registry image-docker lab-qemu
	go run ./tools/test/kvmlab

# Needs an NVIDIA GPU. A checkout that has built nothing uses a kit that was brought to it; see docs/gpus.md.
GPU_KIT := $(TOOLS)/gpu-kit.tar.xz
test-gpu:
	@python3 tools/test/gpu/run.py
	@if [ -e bin/skerry ] || { [ ! -e $(GPU_KIT) ] && command -v go >/dev/null; }; then \
		$(MAKE) --no-print-directory gpu-kit; fi
	python3 -u tools/test/gpu/run.py $(GPU_KIT)

gpu-kit:
	@+$(TOGETHER) skerry guest gvisor
	@$(CACHED) tools/toolchain/ipython $(TOOLS)/ipython
	tools/test/gpu/build.sh $(GPU_KIT) $(TOOLS)/ipython

# Needs FIRECRACKER_BIN and JAILER_BIN for its microVMs. RUN chooses some of its tests. See docs/install.md.
test-host: dist
	@+$(TOGETHER) kernel small-image qemu stock-host sdk-wheels $(if $(FIRECRACKER_BIN),lab-qemu)
	@$(MAKE) --no-print-directory old-package
	go test -tags stockhost -count=1 -timeout 0 -v -run '$(RUN)' ./tools/test/stockhost $(FLAGS)

lint:
	@+$(TOGETHER) --output-sync=target lint-go cross lint-python lint-console

# This includes go vet. If another checkout is being linted, it waits where it would otherwise fail.
lint-go: golangci-lint
	for module in $(MODULES); do (cd $$module && "$(abspath $(TOOLS))/lint/golangci-lint" run --allow-serial-runners) || exit; done

# The commands that need no Linux host, for other systems. Needs nothing but Go.
cross:
	GOOS=windows GOARCH=amd64 $(GO_BUILD) -o bin/windows-amd64/skerry.exe ./tools/skerry
	GOOS=darwin GOARCH=arm64 $(GO_BUILD) -o bin/darwin-arm64/skerry ./tools/skerry

lint-python: sdks
	$(VENV)/ruff check .
	$(VENV)/ruff format --check .
	$(VENV)/mypy

# Building sdk/js checks its types.
lint-console: console-tools js-sdk
	$(TOOLS)/console/node_modules/.bin/tsc --project gateway/console
	$(TOOLS)/console/node_modules/.bin/tsc --project node/worker/quickjs/runtime
	$(TOOLS)/console/node_modules/.bin/biome ci --error-on-warnings

# When a voter's address changes, hashicorp/raft reads that voter's unchanged ID without its
# lock. So the test of such a change runs without the race detector.
RACY := '^TestASchedulerMovesToAnotherAddress$$'
# The JavaScript engine has one thread, and the detector makes its tests many times slower.
ENGINE := skerry.dev/skerry/node/worker/quickjs
unit:
	@+$(TOGETHER) $(FOR_UNIT)
	CGO_ENABLED=1 go test -race -skip $(RACY) $$(go list $(PACKAGES) | grep -vx $(ENGINE))
	go test -run $(RACY) ./tools/server/servercmd
	go test $(ENGINE)
	cd sdk/js && npm test --silent

SHORT := -short
e2e:
	@+$(TOGETHER) $(FOR_E2E)
	go test -tags e2e $(SHORT) -count=1 -parallel 3 -timeout $(if $(SHORT),30m,60m) ./tools/test/e2e/...

# Each run has 200 faults. A seed of 0 picks one, which the output shows. See docs/simulation.md.
sim:
	cd tools/test/sim && go test -count=1 -timeout 0 -run '^TestSimulation$$' -runs=$(or $(RUNS),50) -seed=$(or $(SEED),0)

sim-mutants:
	go test -count=1 -timeout 0 -v -run '^TestMutantsAreCaught$$' ./tools/test/sim -mutants

# FAULTS and SEED may be set. A seed of 0 picks one, which the log shows.
soak: build-stock
	GOCACHE="$$(go env GOCACHE)" go test -tags e2e,soak -count=1 -timeout 0 -v -run 'TestSoak' ./tools/test/e2e \
		-args -faults=$(or $(FAULTS),200) -seed=$(or $(SEED),0)

# PARTS, CHART, FLAGS and the variables of run.sh may be set; see docs/performance.md.
bench: PARTS = latency,sdk,refill,burst,files
bench:
	@+$(TOGETHER) $(FOR_BUILD) sdks $(if $(findstring workerd,$(PARTS)),workerd)
	tools/ops/bench/run.sh bin/skerry --js-sdk $(TOOLS)/sdks --workerd $(TOOLS)/workerd/workerd \
		--chart '$(CHART)' --parts $(PARTS) $(FLAGS)

bench-region: skerry
	@deploy/host-packages.sh --strace
	go run ./tools/test/regionbench $(if $(PARTS),-only $(PARTS))

# Run after changing a .proto file; the output is committed.
generate: host
	@$(CACHED) tools/toolchain/protoc $(TOOLS)/protoc
	cd proto && PATH="$(abspath $(TOOLS))/protoc:$$PATH" buf generate

clean:
	rm -rf bin lib dist gateway/console/static/xterm gateway/console/static/sdk sdk/js/dist sdk/js/.engine sdk/js/node_modules $(TOOLS)

host:
	@deploy/host-packages.sh $(if $(CROSS),--cross $(CROSS))

qemu: host
	@deploy/host-packages.sh --qemu

lab-qemu: qemu
	@deploy/host-packages.sh --lab
	@$(NICE) $(CACHED) tools/toolchain/lab-qemu $(TOOLS)/lab-qemu

buildah: host
	@deploy/host-packages.sh --buildah

chromium: host
	@deploy/host-packages.sh --chromium

ssh: host
	@deploy/host-packages.sh --ssh

firefox: host
	@deploy/host-packages.sh --firefox

parts: skerry guest isolates gvisor seed

# Compiles what the command, the guest daemon and the worker import from outside this module. That needs
# no host packages, so it can start at once, and they do not each compile what they share.
PROGRAMS := ./tools/skerry ./node/guest/skerry-guest ./node/worker/skerry-worker
OUTSIDE  := '{{if not (and .Module .Module.Main)}}{{.ImportPath}}{{end}}'
go-deps:
	@deploy/host-packages.sh --go
	@echo "go: compiling dependencies"
	@packages=$$(go list -deps -f $(OUTSIDE) $(PROGRAMS)) && $(NICE) go build $$packages

GO_BUILD = $(NICE) go build -ldflags '$(LDFLAGS) -X skerry.dev/skerry/proto/release.stamp=$(VERSION)'

# Packages for any ARCH need this host's command too, which writes the completions.
skerry: xterm js-sdk go-deps
	$(GO_BUILD) -o bin/skerry ./tools/skerry
	$(if $(CROSS),GOARCH=$(CROSS) $(GO_BUILD) -o $(BUILT)/bin/skerry ./tools/skerry)

# The console embeds this.
xterm: host
	@$(CACHED) deploy/xterm $(TOOLS)/xterm
	@mkdir -p gateway/console/static/xterm && cp $(TOOLS)/xterm/* gateway/console/static/xterm/

# The console embeds some of this too, for its playground.
js-sdk: host go-deps
	@$(NICE) node sdk/js/build.mjs
	@mkdir -p gateway/console/static/sdk
	@cp sdk/js/dist/isolate.js sdk/js/dist/worker.js sdk/js/dist/LICENSES.txt gateway/console/static/sdk/

js-package: js-sdk
	@mkdir -p dist && rm -f dist/*.tgz
	@cd sdk/js && npm pack --silent --pack-destination ../../dist >/dev/null

guest: host go-deps
	@GOARCH=$(ARCH) $(NICE) deploy/guest-image.sh $(LIB)

# What runs inside isolates. The tests of the engines use these files too.
ENGINES := $(TOOLS)/engines$(if $(CROSS),-$(CROSS))
engines: host
	@$(CACHED) deploy/engines $(ENGINES) $(CROSS)

LIBC := $(TOOLS)/libc$(if $(CROSS),-$(CROSS))
libc: host
	@$(CACHED) deploy/libc $(LIBC) $(CROSS)

isolates: engines libc go-deps
	@GOARCH=$(ARCH) $(NICE) deploy/isolates-image.sh $(ENGINES) $(LIBC) $(LIB)

gvisor: host
	@$(NICE) $(CACHED) deploy/gvisor $(LIB)/gvisor $(CROSS)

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

$(EXTRAS): image-%: image
	@BASE_IMAGE=$(LIB)/image $(CACHED) deploy/extras/$* $(LIB)/$*

# Release 33eca20, from which the longest tests upgrade.
old-release: host
	@$(CACHED) tools/toolchain/old-release $(TOOLS)/old-release

old-package: host
	@$(CACHED) tools/toolchain/old-package $(TOOLS)/old-package

small-image: image
	@BASE_IMAGE=$(LIB)/image $(CACHED) tools/toolchain/small-image $(TOOLS)/small-image

stock-host sdk-wheels: host
	@$(CACHED) tools/toolchain/$@ $(TOOLS)/$@

golangci-lint: go-deps
	@$(NICE) $(CACHED) tools/toolchain/lint $(TOOLS)/lint

demo-sdk: host
	@$(CACHED) tools/toolchain/demo-sdk $(TOOLS)/demo-sdk

sdks: host
	@$(CACHED) tools/toolchain/sdks $(TOOLS)/sdks

workerd: host
	@$(CACHED) tools/toolchain/workerd $(TOOLS)/workerd

desktop-sdk: host
	@$(CACHED) tools/toolchain/desktop-sdk $(TOOLS)/desktop-sdk

frameworks: host
	@$(CACHED) tools/toolchain/frameworks $(TOOLS)/frameworks

suites:
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/suites $(TOOLS)/suites && \
		$(CACHED) tools/toolchain/harbor $(TOOLS)/harbor; \
	else echo "Harbor, and Inspect's and LangChain's suites, will NOT be run: install micromamba."; fi

console-tools: host
	@$(CACHED) tools/toolchain/console $(TOOLS)/console

mcp: host
	@$(CACHED) tools/toolchain/mcp $(TOOLS)/mcp

piston-clients: host
	@$(CACHED) tools/toolchain/piston-clients $(TOOLS)/piston-clients

registry: host
	@$(APT_LOCK) $(CACHED) tools/toolchain/registry $(TOOLS)/registry

# What the interpreter's tests run besides Python, Node.js and Bash.
languages: host
	@$(CACHED) tools/toolchain/typescript $(TOOLS)/typescript
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/r $(TOOLS)/r; \
	else echo "The tests of Jupyter kernels will NOT be run: install micromamba."; fi

# Debian has no SeaweedFS. The tests also take a `weed` from PATH.
seaweedfs:
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/seaweedfs $(TOOLS)/seaweedfs; \
	elif ! command -v weed >/dev/null; then echo "The S3 tests will NOT be run: install micromamba, or SeaweedFS."; fi

rclone:
	@if command -v micromamba >/dev/null; then $(CACHED) tools/toolchain/rclone $(TOOLS)/rclone; \
	else echo "The test of rclone will NOT be run: install micromamba."; fi

# The tests also take one from PATH.
promtool: host
	@if command -v apt-get >/dev/null; then $(APT_LOCK) $(CACHED) tools/toolchain/promtool $(TOOLS)/promtool; \
	elif ! command -v promtool >/dev/null; then echo "The tests of the alerts need promtool: install it." >&2; exit 1; fi
