package gpu

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	smiProgram = "nvidia-smi"
	// smiTimeout allows for eight GPUs that the driver has to wake up first.
	smiTimeout = 30 * time.Second
	// idleMiB is more than the driver keeps of an idle GPU's memory, and less than any CUDA context takes.
	idleMiB = 64
)

var (
	uuidPattern    = regexp.MustCompile(`^GPU-[0-9a-fA-F-]+$`)
	versionPattern = regexp.MustCompile(`^\d+(\.\d+)+$`)
)

// A listing is what nvidia-smi says of a host.
type listing struct {
	Driver  string   `xml:"driver_version"`
	Devices []device `xml:"gpu"`
}

// A device is one GPU in a listing.
type device struct {
	UUID  string `xml:"uuid"`
	Model string `xml:"product_name"`
	// Minor is the N of its /dev/nvidiaN, which need not be its index.
	Minor int    `xml:"minor_number"`
	MIG   string `xml:"mig_mode>current_mig"`
	Used  string `xml:"fb_memory_usage>used"`
}

func (d device) file() string { return "/dev/nvidia" + strconv.Itoa(d.Minor) }

// checkIdle fails unless all of the device's memory has gone back to the driver.
func (d device) checkIdle() error {
	usedMiB, err := strconv.Atoi(strings.TrimSuffix(d.Used, " MiB"))
	if err != nil {
		return fmt.Errorf("it gives its used memory as %.20q, so it cannot be seen to be clear", d.Used)
	}
	if usedMiB > idleMiB {
		return fmt.Errorf("%d MiB of its memory are in use outside any sandbox; end what `nvidia-smi` shows on it", usedMiB)
	}
	return nil
}

// smi runs nvidia-smi. A broken driver can leave that unkillable, so it is not waited for
// beyond its time, and no second one is started meanwhile.
type smi struct{ running chan struct{} }

func newSMI() smi { return smi{running: make(chan struct{}, 1)} }

func (s smi) list(ctx context.Context) (listing, error) {
	hangs := errors.New("nvidia-smi does not answer; see the kernel's log for the driver's errors")
	ctx, cancel := context.WithTimeoutCause(ctx, smiTimeout, hangs)
	defer cancel()
	select {
	case s.running <- struct{}{}:
	case <-ctx.Done():
		return listing{}, context.Cause(ctx)
	}
	var output []byte
	ended := make(chan error, 1)
	go func() {
		defer func() { <-s.running }()
		var err error
		output, err = exec.CommandContext(ctx, smiProgram, "-q", "-x").CombinedOutput()
		ended <- err
	}()
	select {
	case err := <-ended:
		return parseListing(output, err)
	case <-ctx.Done():
		return listing{}, context.Cause(ctx)
	}
}

func parseListing(output []byte, runErr error) (l listing, _ error) {
	if errors.Is(runErr, exec.ErrNotFound) {
		return l, errors.New("nvidia-smi is not on the PATH; install NVIDIA's driver with its utilities")
	}
	if runErr != nil {
		return l, fmt.Errorf("nvidia-smi failed (%w): %.200s", runErr, strings.Join(strings.Fields(string(output)), " "))
	}
	if err := xml.Unmarshal(output, &l); err != nil {
		return l, fmt.Errorf("reading what `nvidia-smi -q -x` prints: %w", err)
	}
	if len(l.Devices) == 0 {
		return l, errors.New("nvidia-smi finds no GPU")
	}
	// Both become parts of files' names.
	if !versionPattern.MatchString(l.Driver) {
		return l, fmt.Errorf("nvidia-smi gives the driver's version as %.40q", l.Driver)
	}
	for index, d := range l.Devices {
		if !uuidPattern.MatchString(d.UUID) {
			return l, fmt.Errorf("nvidia-smi gives the UUID of GPU %d as %.60q; it may need a reset", index, d.UUID)
		}
	}
	return l, nil
}
