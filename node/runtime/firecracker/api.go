package firecracker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

// Rate limits of each device, by the second. Snapshots carry them.
const (
	diskBytes    = 400 << 20
	diskRequests = 20_000
	netBytes     = 125_000_000 // each way
	netPackets   = 100_000
	entropyBytes = 1 << 20
	entropyCalls = 1000
)

const (
	// A huge page would cost a clone 2 MB for its first byte.
	bootArgs = guestpb.InitArgs + " transparent_hugepage=madvise reboot=k pci=off" +
		" i8042.noaux i8042.nomux i8042.dumbkbd swiotlb=noforce"
	// All guests have this, since each is alone on its socket.
	guestCID = 3

	maxReplyBytes = 64 << 10
)

// api is one Firecracker's socket. It uses the SDK's generated client, since the
// SDK's wrapper gives up on most calls after half a second.
type api struct {
	http *http.Client
	ops  ops.ClientIface
}

func newAPI(j jail) *api {
	a := &api{http: &http.Client{Transport: boundedReplies{&http.Transport{
		DisableKeepAlives: true, // an idle VM then costs us no connection
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return j.dial(ctx, apiSocket) },
	}}}}
	transport := openapi.NewWithClient(client.DefaultHost, client.DefaultBasePath, client.DefaultSchemes, a.http)
	a.ops = client.New(transport, strfmt.Default).Operations
	return a
}

type boundedReplies struct{ http.RoundTripper }

func (b boundedReplies) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := b.RoundTripper.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxReplyBytes)
	}
	return resp, err
}

// put is for what the SDK is too old to say.
func (a *api) put(ctx context.Context, path string, body map[string]any) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://"+client.DefaultHost+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	resp, err := a.http.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusNoContent {
		fault, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("PUT %s: %.1000s", path, fault)
	}
	return nil
}

// await returns once Firecracker answers.
func (a *api) await(ctx context.Context, ended <-chan struct{}) error {
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		_, err := a.state(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-ended:
			return machine.ErrGone
		case <-ctx.Done():
			return errors.Join(err, ctx.Err())
		case <-time.After(pause):
		}
	}
}

func (a *api) state(ctx context.Context) (string, error) {
	reply, err := a.ops.DescribeInstance(ops.NewDescribeInstanceParamsWithContext(ctx))
	if err != nil {
		return "", err
	}
	if reply.Payload == nil || reply.Payload.State == nil {
		return "", errors.New("its description has no state")
	}
	return *reply.Payload.State, nil
}

func limit(bytes, operations int64) *models.RateLimiter {
	// Refilled ten times a second, so that a busy guest is slowed and not stalled.
	bucket := func(perSecond int64) *models.TokenBucket {
		return &models.TokenBucket{Size: new(perSecond / 10), RefillTime: new(int64(100))}
	}
	return &models.RateLimiter{Bandwidth: bucket(bytes), Ops: bucket(operations)}
}

// oneRequest is the lowest limit there is: a bucket starts full, and one of size zero is no limit.
func oneRequest() *models.RateLimiter {
	bucket := &models.TokenBucket{Size: new(int64(1)), RefillTime: new(time.Hour.Milliseconds())}
	return &models.RateLimiter{Ops: bucket}
}

func (a *api) limitDisk(ctx context.Context, limiter *models.RateLimiter) error {
	drive := &models.PartialDrive{DriveID: new(diskFile), RateLimiter: limiter}
	params := ops.NewPatchGuestDriveByIDParamsWithContext(ctx).WithDriveID(diskFile).WithBody(drive)
	return failure(a.ops.PatchGuestDriveByID(params))
}

func failure[Reply any](_ Reply, err error) error { return err }

func (a *api) putMachine(ctx context.Context, hardware machine.Hardware) error {
	config := &models.MachineConfiguration{
		VcpuCount:       new(int64(hardware.CPUs)),
		MemSizeMib:      new(int64(hardware.MemoryMB)),
		Smt:             new(false),
		TrackDirtyPages: true,
	}
	return failure(a.ops.PutMachineConfiguration(ops.NewPutMachineConfigurationParamsWithContext(ctx).WithBody(config)))
}

func (a *api) putDrive(ctx context.Context, name string, readOnly bool) error {
	params := ops.NewPutGuestDriveByIDParamsWithContext(ctx).WithDriveID(name).WithBody(&models.Drive{
		DriveID:      &name,
		PathOnHost:   &name,
		IsReadOnly:   &readOnly,
		IsRootDevice: new(false),
		RateLimiter:  limit(diskBytes, diskRequests),
	})
	return failure(a.ops.PutGuestDriveByID(params))
}

func (a *api) putUpperLayers(ctx context.Context, imageLayers int) error {
	for place := 1; place < imageLayers; place++ {
		if err := a.putDrive(ctx, imageDrive(place), true); err != nil {
			return err
		}
	}
	return nil
}

func (a *api) putInterface(ctx context.Context) error {
	device := &models.NetworkInterface{
		IfaceID:       new("eth0"),
		HostDevName:   new(tapName),
		GuestMac:      guestpb.MAC.String(),
		RxRateLimiter: limit(netBytes, netPackets),
		TxRateLimiter: limit(netBytes, netPackets),
	}
	params := ops.NewPutGuestNetworkInterfaceByIDParamsWithContext(ctx).WithIfaceID("eth0").WithBody(device)
	return failure(a.ops.PutGuestNetworkInterfaceByID(params))
}

// boot gives the VM its devices, and starts it.
func (a *api) boot(ctx context.Context, hardware machine.Hardware, imageLayers int) error {
	args := bootArgs + guestpb.LayersArg(imageLayers)
	source := &models.BootSource{KernelImagePath: new(kernelFile), InitrdPath: initrdFile, BootArgs: args}
	socket := &models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(vsockSocket)}
	err := errors.Join(
		a.putMachine(ctx, hardware),
		failure(a.ops.PutGuestBootSource(ops.NewPutGuestBootSourceParamsWithContext(ctx).WithBody(source))),
		a.putDrive(ctx, imageFile, true),
		a.putDrive(ctx, diskFile, false),
		a.putUpperLayers(ctx, imageLayers),
		a.putInterface(ctx),
		failure(a.ops.PutGuestVsock(ops.NewPutGuestVsockParamsWithContext(ctx).WithBody(socket))),
		a.put(ctx, "/entropy", map[string]any{"rate_limiter": limit(entropyBytes, entropyCalls)}),
		// The balloon is never inflated. The guest reports its free pages, and Firecracker zeroes them
		// without marking them dirty. So a copy may find older bytes there, which is safe: Linux
		// reports no pages if it relies on their contents. Hinting can discard pages that are in use.
		a.put(ctx, "/balloon", map[string]any{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true}),
	)
	if err != nil {
		return err
	}
	start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	return failure(a.ops.CreateSyncAction(ops.NewCreateSyncActionParamsWithContext(ctx).WithInfo(start)))
}

// load maps the memory file copy-on-write, and resumes the guest.
func (a *api) load(ctx context.Context) error {
	return a.put(ctx, "/snapshot/load", map[string]any{
		"snapshot_path":     stateFile,
		"mem_backend":       map[string]string{"backend_type": "File", "backend_path": memoryFile},
		"track_dirty_pages": true,
		"resume_vm":         true,
	})
}

func (a *api) setState(ctx context.Context, state string) error {
	return failure(a.ops.PatchVM(ops.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state})))
}

func (a *api) save(ctx context.Context, kind, state, memory string) error {
	body := &models.SnapshotCreateParams{SnapshotType: kind, SnapshotPath: &state, MemFilePath: &memory}
	return failure(a.ops.CreateSnapshot(ops.NewCreateSnapshotParamsWithContext(ctx).WithBody(body)))
}
