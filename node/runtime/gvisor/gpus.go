package gvisor

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"skerry.dev/skerry/node/runtime/machine"
)

// The numbers of NVIDIA's devices.
const (
	nvidiaMajor  = 195
	controlMinor = 255
)

// GPUDrivers implements machine.GPURuntime.
func (r *Runtime) GPUDrivers(ctx context.Context) ([]string, error) {
	cmd := exec.CommandContext(ctx, r.runsc, "nvproxy", "list-supported-drivers")
	cmd.Env = []string{}
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("asking runsc for the drivers that it supports: %w", err)
	}
	versions := strings.Fields(string(output))
	if len(versions) == 0 {
		return nil, errors.New("this build of gVisor supports no GPU driver")
	}
	return versions, nil
}

// gpuDevices turns nvproxy on, which passes the driver the calls that it knows. It opens the host's
// devices through a gofer that has only these, so a guest gains nothing by making a node for another.
func gpuDevices(gpus *machine.GPUs) []specs.LinuxDevice {
	if gpus == nil {
		return nil
	}
	devices := []specs.LinuxDevice{
		{Path: machine.GPUControlDevice, Type: "c", Major: nvidiaMajor, Minor: controlMinor},
		{Path: machine.GPUMemoryDevice, Type: "c"}, // gVisor chooses its major
	}
	for _, minor := range gpus.Minors {
		path := "/dev/nvidia" + strconv.Itoa(minor)
		devices = append(devices, specs.LinuxDevice{Path: path, Type: "c", Major: nvidiaMajor, Minor: int64(minor)})
	}
	return devices
}
