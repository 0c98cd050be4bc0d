package gpu

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/node/runtime/machine"
)

const paramsFile = "/proc/driver/nvidia/params"

// The driver zeroes a GPU's memory as that is freed, unless this key of its registry is set.
var scrubbingOff = regexp.MustCompile(`(?i)RMDisableScrubOnFree\s*=\s*(0x)?0*[1-9a-f]`)

// checkDriver fails unless sandboxes can be given the loaded driver, which has that version.
func (s *Set) checkDriver(ctx context.Context, version string) error {
	if s.supported == nil {
		runtime, ok := s.cfg.Runtime.(machine.GPURuntime)
		if !ok {
			return errors.New("only gVisor can give a sandbox a GPU; use --runtime gvisor")
		}
		var err error
		if s.supported, err = runtime.GPUDrivers(ctx); err != nil {
			return err
		}
	}
	if !slices.Contains(s.supported, version) {
		return fmt.Errorf("gVisor does not support NVIDIA's driver %s; install one that it does, such as %s",
			version, strings.Join(nearest(s.supported, version), " or "))
	}
	params, err := os.ReadFile(s.hostPath(paramsFile))
	if err != nil {
		return fmt.Errorf("reading the driver's settings: %w", err)
	}
	if scrubbingOff.Match(params) {
		return errors.New("the driver does not clear freed memory, which a sandbox could then read; " +
			"take RMDisableScrubOnFree out of the options of the module nvidia, and load it again")
	}
	if s.checkFile(machine.GPUMemoryDevice) != nil {
		// Many hosts leave this to the first CUDA program, and a sandbox's cannot do it.
		_ = exec.CommandContext(ctx, "nvidia-modprobe", "-u", "-c=0").Run()
	}
	for _, file := range []string{machine.GPUControlDevice, machine.GPUMemoryDevice} {
		if err := s.checkFile(file); err != nil {
			return fmt.Errorf("%w; run `nvidia-modprobe -u -c=0`", err)
		}
	}
	return nil
}

// nearest returns the latest supported version of the same branch, if there is one, and the latest of all.
func nearest(supported []string, version string) (found []string) {
	branch, _, _ := strings.Cut(version, ".")
	for _, other := range supported {
		if strings.HasPrefix(other, branch+".") {
			found = []string{other}
		}
	}
	return slices.Compact(append(found, supported[len(supported)-1]))
}

// checkDevice fails if a GPU cannot serve a sandbox, whoever has it now.
func (s *Set) checkDevice(d device) error {
	if d.MIG == "Enabled" {
		return errors.New("it is split by MIG, and a sandbox needs a whole GPU; turn that off with `nvidia-smi -mig 0`")
	}
	return s.checkFile(d.file())
}

func (s *Set) checkFile(device string) error {
	if info, err := os.Stat(s.hostPath(device)); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return fmt.Errorf("the device %s is missing", device)
	}
	return nil
}

func (s *Set) hostPath(name string) string { return filepath.Join(s.cfg.Root, name) }
