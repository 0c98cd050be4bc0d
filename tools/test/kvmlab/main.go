// Command kvmlab runs the tests that need Firecracker: on this host if its KVM
// can boot a guest, and otherwise in a QEMU machine that emulates nested KVM.
// Run it from the root of the checkout, with `make test-firecracker`.
//
// Times taken in the lab say nothing about speed.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
)

// A suite is some of one package's tests.
type suite struct{ dir, pattern string }

var suites = []suite{
	{"node/host/cgroup", "."},
	{"tools/server/runtimes", "."},
	{"tools/test/e2e", "^Test(WholePath|Network|InMicroVMs|MicroVMsAcrossRegions|Docker)$"},
}

// program returns the path of the suite's test program in a folder.
func (s suite) program(folder string) string { return filepath.Join(folder, filepath.Base(s.dir)) }

func (s suite) build(ctx context.Context, folder string) error {
	cmd := exec.CommandContext(ctx, "go", "test", "-c", "-tags=e2e,firecracker", "-o", s.program(folder), "./"+s.dir)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return cmd.Run()
}

func main() {
	onlyCheck := flag.Bool("check", false, "only check that the binaries are named, and of a release that works")
	only := flag.String("run", "", "run only the tests that match")
	kernel := flag.String("kernel", "",
		"boot the lab with the kernel in this folder, which deploy/kernel/build.sh has made")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, *onlyCheck, *only, *kernel)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvmlab:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, onlyCheck bool, only, kernel string) error {
	if os.Getenv(runtimes.FirecrackerVariable) == "" || os.Getenv(runtimes.JailerVariable) == "" {
		return fmt.Errorf("set %s and %s to the binaries of a release from %s; nothing was tested",
			runtimes.FirecrackerVariable, runtimes.JailerVariable, firecracker.ReleasesURL)
	}
	if os.Geteuid() != 0 {
		return errors.New("microVMs need root; nothing was tested")
	}
	cfg := runtimes.Defaults()
	binaries, err := firecracker.FindBinaries(ctx, cfg.Firecracker, cfg.Jailer)
	if err != nil || onlyCheck {
		return err
	}
	dir, err := os.MkdirTemp("/var/tmp", "skerry-kvmlab-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	lib, err := filepath.Abs("lib/skerry")
	if err != nil {
		return err
	}

	var place place = host{}
	cfg.Name, cfg.Fresh = nodepb.Firecracker, true
	if _, err := runtimes.Choose(ctx, assets.Dir(lib), cfg, dir); err != nil {
		fmt.Printf("kvmlab: %.300s\nkvmlab: so the tests run under emulation, which is slow\n", err)
		place = &lab{lib: assets.Dir(lib), binaries: binaries, dir: dir, kernel: kernel}
	}
	programs := filepath.Join(dir, "payload", "tests")
	for _, s := range suites {
		if err := s.build(ctx, programs); err != nil {
			return fmt.Errorf("building the tests of %s: %w", s.dir, err)
		}
	}
	if programs, err = place.open(ctx, programs); err != nil {
		return err
	}
	defer place.close()

	results := &tally{out: os.Stdout}
	for _, s := range suites {
		args := []string{"-test.v", "-test.timeout=3h", "-test.run=" + cmp.Or(only, s.pattern)}
		err = errors.Join(err, place.run(ctx, results, s.dir, s.program(programs), args))
	}
	fmt.Printf("kvmlab: Firecracker %s: %s\n", binaries.Release, results)
	return errors.Join(err, results.check())
}
