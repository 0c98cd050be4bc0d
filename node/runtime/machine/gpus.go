package machine

import "context"

// The driver's devices that every machine with a GPU gets.
const (
	GPUControlDevice = "/dev/nvidiactl"
	GPUMemoryDevice  = "/dev/nvidia-uvm"
)

// GPUs are those of a host's NVIDIA devices that one machine has. Such a machine cannot be saved.
type GPUs struct {
	// Minors has the N of each /dev/nvidiaN.
	Minors        []int
	DriverVersion string
	// DriverImage is an erofs file, to be shown at guestpb.DriverMountPoint.
	DriverImage string
}

// A GPURuntime is a Runtime that can Boot a machine with GPUs.
type GPURuntime interface {
	// GPUDrivers returns the versions of NVIDIA's driver that it works with, oldest first. There is at least one.
	GPUDrivers(ctx context.Context) ([]string, error)
}
