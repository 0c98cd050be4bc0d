package gpu

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/tools/test/fakegpu"
)

type fakeRuntime struct{ machine.Runtime }

func (fakeRuntime) GPUDrivers(context.Context) ([]string, error) {
	return []string{"535.309.01", "580.65.06", fakegpu.Driver, "620.70.10"}, nil
}

// newHost has two GPUs, whose minor numbers are not their indexes.
func newHost(t *testing.T) *fakegpu.Host {
	host := fakegpu.New(t)
	host.Setenv()
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 3, UsedMiB: 4}, fakegpu.Device{Minor: 1})
	return host
}

// A node is a Set, with the directory that it is for.
type node struct {
	*Set
	t *testing.T
}

func startNode(t *testing.T, host *fakegpu.Host, dir, selection string) node {
	cfg := Config{
		Runtime:     fakeRuntime{},
		MachinesDir: filepath.Join(dir, "machines"),
		ImageDir:    filepath.Join(dir, "image"),
		Root:        host.Root,
		Logger:      slog.New(slog.DiscardHandler),
	}
	check(t, cfg.Selection.Set(selection))
	n := node{NewSet(cfg), t}
	n.Survey(t.Context())
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n node) dirOf(name string) string { return filepath.Join(n.cfg.MachinesDir, name) }

func (n node) take(ctx context.Context, name string, count int) (*machine.GPUs, error) {
	if err := os.MkdirAll(n.dirOf(name), 0o700); err != nil {
		return nil, err
	}
	return n.Take(ctx, count, n.dirOf(name))
}

func (n node) wantTaken(name string, minors ...int) *machine.GPUs {
	n.t.Helper()
	gpus, err := n.take(n.t.Context(), name, len(minors))
	check(n.t, err)
	if !slices.Equal(gpus.Minors, minors) {
		n.t.Fatalf("%s got %v, want %v", name, gpus.Minors, minors)
	}
	return gpus
}

func (n node) wantNoneFree() {
	n.t.Helper()
	n.Survey(n.t.Context())
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*takeRetry)
	defer cancel()
	if gpus, err := n.take(ctx, "refused", 1); err == nil {
		n.t.Fatalf("got %v, which is not free", gpus.Minors)
	}
}

func (n node) wantStatus(counts, problem string) {
	n.t.Helper()
	s := n.Status()
	got := fmt.Sprintf("%d free, %d usable, %d in all", s.Free, s.Usable, s.Total)
	if got != counts || !strings.Contains(s.Problem, problem) || problem == "" && s.Problem != "" {
		n.t.Fatalf("got %s and %q, want %s and %q", got, s.Problem, counts, problem)
	}
}

func TestSelection(t *testing.T) {
	devices := []device{{UUID: fakegpu.UUID(3), Minor: 3}, {UUID: fakegpu.UUID(1), Minor: 1}}
	for text, want := range map[string]string{
		"": "", "None": "", " ALL ": "3 1 ", "1": "1 ", "1, 0,1": "3 1 ", fakegpu.UUID(3): "3 ",
		"2": "no GPU 2", "all,0": "give all", "-1": "give all", "yes": "give all", "MIG-1": "give all",
	} {
		var s Selection
		var picked []device
		var got string
		err := s.Set(text)
		if err == nil {
			picked, err = s.pick(devices)
		}
		for _, d := range picked {
			got += fmt.Sprint(d.Minor, " ")
		}
		if err == nil && got != want || err != nil && (want == "" || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %q and %v, want %q", text, got, err, want)
		}
	}
}

func TestGPUsAreOffUnlessSelected(t *testing.T) {
	n := startNode(t, newHost(t), t.TempDir(), "")
	if status := n.Status(); status != nil {
		t.Errorf("got %v", status)
	}
	n.wantNoneFree()
}

func TestAGPUIsHeldUntilItsMachineIsGone(t *testing.T) {
	host, dir := newHost(t), t.TempDir()
	n := startNode(t, host, dir, "all")
	n.wantStatus("2 free, 2 usable, 2 in all", "")
	n.wantTaken("first", 3)
	n.wantTaken("second", 1)
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 3, UsedMiB: 9000}, fakegpu.Device{Minor: 1})
	n.wantNoneFree()

	n = startNode(t, host, dir, "all") // the next agent
	n.wantNoneFree()
	n.wantStatus("2 free, 2 usable, 2 in all", "")
	neighbour := startNode(t, host, t.TempDir(), "all")
	neighbour.wantStatus("0 free, 2 usable, 2 in all", "")
	neighbour.wantNoneFree()

	n.NoteStuck(n.dirOf("second"))
	n.wantStatus("1 free, 1 usable, 2 in all", "could not be ended")
	time.AfterFunc(takeRetry, func() { _ = os.Remove(n.dirOf("second")) })
	n.wantTaken("third", 1)
}

func TestAGPUWaitsUntilItsMemoryIsBack(t *testing.T) {
	host := newHost(t)
	n := startNode(t, host, t.TempDir(), "0")
	n.wantTaken("first", 3)
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 3, UsedMiB: 500})
	check(t, os.Remove(n.dirOf("first")))
	n.wantNoneFree()
	n.wantStatus("0 free, 0 usable, 1 in all", "500 MiB of its memory are in use")
	host.List(fakegpu.Driver, fakegpu.Device{Minor: 3})
	n.wantTaken("second", 3)
	n.wantStatus("1 free, 1 usable, 1 in all", "")
}

func TestRivalsNeverShareAGPU(t *testing.T) {
	host := newHost(t)
	host.List(fakegpu.Driver, []fakegpu.Device{{Minor: 0}, {Minor: 1}, {Minor: 2}, {Minor: 3}}...)
	nodes := []node{startNode(t, host, t.TempDir(), "all"), startNode(t, host, t.TempDir(), "all")}
	minors := make([]int, 4)
	var takes sync.WaitGroup
	for i := range minors {
		takes.Go(func() {
			gpus, err := nodes[i%2].take(t.Context(), fmt.Sprint(i), 1)
			if err != nil {
				t.Error(err)
				return
			}
			minors[i] = gpus.Minors[0]
		})
	}
	takes.Wait()
	slices.Sort(minors)
	if !slices.Equal(minors, []int{0, 1, 2, 3}) {
		t.Errorf("got %v", minors)
	}
}

func TestAHostThatCannotServeSaysWhy(t *testing.T) {
	remove := func(name string) func(*fakegpu.Host) {
		return func(h *fakegpu.Host) { _ = os.Remove(h.Path(name)) }
	}
	write := func(name, text string) func(*fakegpu.Host) { return func(h *fakegpu.Host) { h.Write(name, text) } }
	list := func(driver string, devices ...fakegpu.Device) func(*fakegpu.Host) {
		return func(h *fakegpu.Host) { h.List(driver, devices...) }
	}
	const params = "proc/driver/nvidia/params"
	for problem, spoil := range map[string]func(*fakegpu.Host){
		"driver 580.1.2; install one that it does, such as 580.95.05 or 620.70.10": list("580.1.2", fakegpu.Device{Minor: 3}),

		"does not clear freed memory":   write(params, `RegistryDwords: "A=1;RMDisableScrubOnFree=0x1"`),
		"reading the driver's settings": remove(params),
		"version mismatch":              write("bin/nvidia-smi", "#!/bin/sh\necho Driver/library version mismatch; exit 18"),
		"reading what":                  write("listing", "<nvidia_smi_log><gpu>"),
		"finds no GPU":                  list(fakegpu.Driver),
		`version as "../x"`:             list("../x", fakegpu.Device{Minor: 3}),
		"split by MIG":                  list(fakegpu.Driver, fakegpu.Device{Minor: 3, MIG: true}),
		"/dev/nvidia3 is missing":       remove("dev/nvidia3"),
		"run `nvidia-modprobe":          remove("dev/nvidia-uvm"),
		"libcuda.so.580.95.05 is":       write("lib/libcuda.so."+fakegpu.Driver, "not a library"),
	} {
		t.Run(strings.ReplaceAll(problem[:10], "`", ""), func(t *testing.T) {
			host := newHost(t)
			host.Write("bin/nvidia-modprobe", "#!/bin/sh\nexit 1")
			n := startNode(t, host, t.TempDir(), "0")
			spoil(host)
			n.wantNoneFree()
			n.wantStatus("0 free, 0 usable, 1 in all", problem)
		})
	}
}

func TestAMissingMemoryDeviceIsMade(t *testing.T) {
	host := newHost(t)
	check(t, os.Remove(host.Path("dev/nvidia-uvm")))
	host.Write("bin/nvidia-modprobe", "#!/bin/sh\nln -s /dev/null "+host.Path("dev/nvidia-uvm"))
	startNode(t, host, t.TempDir(), "all").wantStatus("2 free, 2 usable, 2 in all", "")
}

func TestTheImageFollowsTheHostsDriver(t *testing.T) {
	host := newHost(t)
	n := startNode(t, host, t.TempDir(), "all")
	first := n.wantTaken("first", 3).DriverImage
	program, err := os.ReadFile(host.Path("bin/nvidia-smi"))
	check(t, err)
	host.Write("bin/nvidia-smi", string(program)+"# repaired\n")
	second := n.wantTaken("second", 1).DriverImage
	if _, err := os.Stat(first); err == nil {
		t.Error("the earlier image is left")
	}

	image, err := rootfs.OpenStack(second)
	check(t, err)
	defer image.Close()
	tree, err := image.Tree()
	check(t, err)
	for name, source := range map[string]string{
		"bin/nvidia-smi":          "bin/nvidia-smi",
		"lib64/libcuda.so":        "lib/libcuda.so." + fakegpu.Driver,
		"lib64/libcuda.so.1":      "lib/libcuda.so." + fakegpu.Driver,
		"lib64/libnvidia-ml.so.1": "lib/libnvidia-ml.so." + fakegpu.Driver,
	} {
		want, err := os.ReadFile(host.Path(source))
		check(t, err)
		if got, err := tree.ReadFile(name, 1<<20); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s is not the host's %s: %v", name, source, err)
		}
	}
	if names := tree.Names("lib64"); len(names) != 9 {
		t.Errorf("got %v, want three libraries with three names each", names)
	}
}
