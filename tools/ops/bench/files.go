package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/region/membership/identity"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/dev"
	"skerry.dev/skerry/tools/ops/shell"
)

const (
	bareUp   = "file up, bare TCP"
	bareDown = "file down, bare TCP"
	fileUp   = "file up"
	fileDown = "file down"

	filePath    = "/home/user/file"
	fileSamples = 3
	// flatMB allows for buffers, and for a heap that has not been collected yet.
	flatMB = 32
)

// copier is the guest's side of a bare copy, in each direction.
const copier = `
import os, socket, sys
server, buffer = socket.create_server(("", int(sys.argv[1]))), memoryview(bytearray(1 << 20))
with server.accept()[0] as conn, open(sys.argv[2], "wb", buffering=0) as file:
    while n := conn.recv_into(buffer):
        file.write(buffer[:n])
with server.accept()[0] as conn, open(sys.argv[2], "rb", buffering=0) as file:
    while n := file.readinto(buffer):
        conn.sendall(buffer[:n])
os.remove(sys.argv[2])
`

// A content is one random megabyte, many times.
type content struct {
	block     []byte
	megabytes int
	sum       uint32 // the CRC of it all
}

func newContent(megabytes int) content {
	c := content{block: make([]byte, 1<<20), megabytes: megabytes}
	rand.Read(c.block)
	sum := crc32.NewIEEE()
	_, _ = c.WriteTo(sum) // a hash does not fail
	c.sum = sum.Sum32()
	return c
}

func (c content) WriteTo(w io.Writer) (written int64, _ error) {
	for range c.megabytes {
		n, err := w.Write(c.block)
		written += int64(n)
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// Read is never called, since io.Copy prefers WriteTo.
func (content) Read([]byte) (int, error) { return 0, errors.ErrUnsupported }

// checkSum reads all of r, and fails unless its CRC is the one given.
func checkSum(r io.Reader, want uint32) error {
	sum := crc32.NewIEEE()
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{r}, make([]byte, 1<<20)); err != nil {
		return err
	}
	if sum.Sum32() != want {
		return errors.New("the file came back changed")
	}
	return nil
}

// filesBench times a large file up and down through the gateway, beside plain TCP into a sandbox of the baseline.
// It also checks that no process on the way buffers the file.
type filesBench struct {
	deployment *deployment
	baseline   baseline
	world      world
	content    content
	rounds     int
	taken      samples
}

func newFilesBench(e environment) benchmark {
	return filesBench{
		deployment: e.deployment,
		baseline:   e.baseline,
		world:      e.world,
		content:    newContent(e.cfg.FileMB),
		rounds:     min(e.cfg.Samples, fileSamples),
		taken:      samples{},
	}
}

func (b filesBench) run(ctx context.Context, report *Report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	twin, err := b.baseline.restore(ctx)
	if err != nil {
		return err
	}
	defer twin.Destroy()
	sandbox, err := b.deployment.create(ctx, partTimeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, killAll(ctx, sandbox)) }()
	guestBefore, err := daemonMB(ctx, sandbox)
	if err != nil {
		return err
	}
	hops, err := b.world.processes(sandbox.Region, identity.Gateway, identity.Node)
	if err != nil {
		return err
	}
	if err := b.deployment.awaitAllPools(ctx); err != nil {
		return err
	}

	stopWatching := watchGrowth(hops)
	err = b.sample(ctx, sandbox, twin)
	growthMB := stopWatching()
	if err != nil {
		return err
	}
	guestAfter, err := daemonMB(ctx, sandbox)
	if err != nil {
		return err
	}

	report.addMeasures(b.taken, fmt.Sprintf(" (%d MB)", b.content.megabytes), bareUp, fileUp, bareDown, fileDown)
	for i, hop := range hops {
		report.addTarget("growth of "+hop.Name+" meanwhile", "flat", "MB", growthMB[i], flatMB)
	}
	report.addTarget("growth of the guest's daemon meanwhile", "flat", "MB", guestAfter-guestBefore, flatMB)
	return nil
}

func (b filesBench) sample(ctx context.Context, sandbox *skerry.Sandbox, twin *instance.Instance) error {
	for i := range b.rounds {
		if err := b.copyBare(ctx, twin, uint16(directPort+i)); err != nil {
			return err
		}
		if err := b.copyThroughGateway(ctx, sandbox); err != nil {
			return err
		}
	}
	return nil
}

func (b filesBench) copyThroughGateway(ctx context.Context, sandbox *skerry.Sandbox) error {
	upload := func() error { return sandbox.Upload(ctx, filePath, b.content) }
	download := func() error {
		file, err := sandbox.Open(ctx, filePath)
		if err != nil {
			return err
		}
		defer file.Close()
		return checkSum(file, b.content.sum)
	}
	if err := b.taken.time(fileUp, upload); err != nil {
		return err
	}
	if err := b.taken.time(fileDown, download); err != nil {
		return err
	}
	return sandbox.Remove(ctx, filePath)
}

func (b filesBench) copyBare(ctx context.Context, in *instance.Instance, port uint16) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		guest := &http.Client{Transport: in.Guest()}
		return shell.Run(ctx, guest, io.Discard, "python3", "-c", copier, strconv.Itoa(int(port)), filePath)
	})
	timeConnection := func(name string, use func(net.Conn) error) error {
		conn, err := awaitPort(ctx, in, port)
		if err != nil {
			return err
		}
		defer conn.Close()
		stop := context.AfterFunc(ctx, func() { conn.Close() })
		defer stop()
		return b.taken.time(name, func() error { return use(conn) })
	}
	group.Go(func() error {
		if err := timeConnection(bareUp, b.uploadBare); err != nil {
			return err
		}
		return timeConnection(bareDown, func(conn net.Conn) error { return checkSum(conn, b.content.sum) })
	})
	return group.Wait()
}

func (b filesBench) uploadBare(conn net.Conn) error {
	if _, err := b.content.WriteTo(conn); err != nil {
		return err
	}
	if err := conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		return err
	}
	// The guest sends nothing, and closes its side once the file is written.
	return checkSum(conn, 0)
}

// daemonMB returns the resident memory of a guest's daemon, which is slow to give any back.
func daemonMB(ctx context.Context, sandbox *skerry.Sandbox) (float64, error) {
	status, err := sandbox.ReadFile(ctx, "/proc/1/status")
	if err != nil {
		return 0, err
	}
	var kB float64
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	_, err = fmt.Sscan(rest, &kB)
	return kB / 1024, err
}

// watchGrowth watches the memory of processes until stop, which returns the most that each has grown by, in MB.
func watchGrowth(processes []dev.Process) (stop func() []float64) {
	growthMB := make([]float64, len(processes))
	done := make(chan struct{})
	var watchers sync.WaitGroup
	for i, p := range processes {
		before := Resident(p.PID)
		watchers.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-time.After(rest):
					growthMB[i] = max(growthMB[i], float64(Resident(p.PID)-before)/(1<<20))
				}
			}
		})
	}
	return func() []float64 {
		close(done)
		watchers.Wait()
		return growthMB
	}
}
