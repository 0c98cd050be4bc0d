package runtimes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/tools/ops/bare"
)

const verdictFormat = 1

// A verdict is the remembered answer of a probe.
type verdict struct {
	Format uint32 `json:"format"`
	// Host stands for all that the answer depends on.
	Host    string    `json:"host"`
	At      time.Time `json:"at"`
	Failure string    `json:"failure,omitempty"`
}

// probeOnce boots a guest, since some hosts have a /dev/kvm on which none runs.
// It returns words for a success, or else the failure.
func probeOnce(ctx context.Context, kit instance.Kit, cfg Config, dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	verdictDir := dir
	if cache, err := os.UserCacheDir(); err == nil && os.MkdirAll(cache, 0o700) == nil {
		verdictDir = filepath.Join(cache, "skerry")
	}
	verdictDir = filepath.Join(verdictDir, "probe")
	// Nodes that start together share one probe.
	defer awaitLock(ctx, verdictDir, 2*cfg.ProbeTimeout)()

	path := filepath.Join(verdictDir, "verdict.json")
	host := describeHost(kit, cfg, dir)
	var last verdict
	data, _ := os.ReadFile(path) // without it, we probe
	known := json.Unmarshal(data, &last) == nil && last.Format == verdictFormat && last.Host == host && !cfg.Fresh
	remembered := fmt.Sprintf("on %s; `skerry doctor` probes again", last.At.Format(time.DateOnly))
	switch {
	case known && last.Failure == "":
		return "booted a probe guest " + remembered, nil
	case known && cfg.Name == Auto:
		return "", fmt.Errorf("%s (found %s)", last.Failure, remembered)
	}

	err := probe(ctx, kit, cfg.ProbeTimeout, filepath.Join(dir, "probing"))
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	now := verdict{Format: verdictFormat, Host: host, At: time.Now()}
	if err != nil {
		now.Failure = err.Error()
	}
	data, _ = json.Marshal(now)
	_ = renameio.WriteFile(path, data, 0o600) // or else the next start probes again
	return "booted a probe guest", err
}

// awaitLock gives up after a while, which costs only a second probe.
func awaitLock(ctx context.Context, dir string, timeout time.Duration) (unlock func()) {
	for began := time.Now(); ctx.Err() == nil && time.Since(began) < timeout; time.Sleep(20 * time.Millisecond) {
		lock, err := stored.Lock(dir)
		if err == nil {
			return func() { lock.Close() }
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
	}
	return func() {}
}

func describeHost(kit instance.Kit, cfg Config, dir string) string {
	sum := sha256.New()
	info := kit.Runtime.Info()
	var fs unix.Statfs_t
	_ = unix.Statfs(dir, &fs) // the probe meets the same error
	mountFlags := fs.Flags & (unix.ST_NODEV | unix.ST_NOEXEC)
	fmt.Fprintln(sum, machine.HostKernel(), machine.HostCPU(), info.Version, cfg.ProbeTimeout, mountFlags)
	fmt.Fprintln(sum, machine.DescribeFiles(info.BootFiles))
	return fmt.Sprintf("%x", sum.Sum(nil))
}

func probe(ctx context.Context, kit instance.Kit, timeout time.Duration, dir string) (err error) {
	lab, err := bare.Open(kit, dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lab.Close()) }()
	host, err := lab.Host()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	in, err := host.Boot(ctx, &directorypb.MachineSpec{Cpus: 1, MemoryMb: 256, DiskMb: 16})
	if err == nil {
		in.Destroy()
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("a probe guest did not boot within %s", timeout)
	}
	return fmt.Errorf("a probe guest failed: %w", err)
}
