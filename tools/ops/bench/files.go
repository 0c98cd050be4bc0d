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

// check reads all of r, and fails unless its sum is the one given.
func check(r io.Reader, want uint32) error {
	sum := crc32.NewIEEE()
	if _, err := io.CopyBuffer(sum, struct{ io.Reader }{r}, make([]byte, 1<<20)); err != nil {
		return err
	}
	if sum.Sum32() != want {
		return errors.New("the file came back changed")
	}
	return nil
}

type fileRun struct {
	samples
	content content
	sum     uint32
}

func (r *run) measureFiles(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	f, sum := fileRun{samples: samples{}, content: content{make([]byte, 1<<20), r.FileMB}}, crc32.NewIEEE()
	rand.Read(f.content.block)
	_, _ = f.content.WriteTo(sum) // a hash does not fail
	f.sum = sum.Sum32()

	twin, err := r.host.Restore(ctx, r.snapshot, instance.ForUser)
	if err != nil {
		return err
	}
	defer twin.Destroy()
	sandbox, err := r.Client.Create(ctx, skerry.CreateOptions{Template: r.template.ID, Timeout: stateTimeout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(context.WithoutCancel(ctx))) }()
	guestBefore, guestErr := daemonMB(ctx, sandbox)
	hops, hopsErr := r.processes(sandbox.Region, identity.Gateway, identity.Node)
	if err := errors.Join(guestErr, hopsErr, r.awaitAllCalm(ctx)); err != nil {
		return err
	}
	stopWatching := watchGrowth(hops)
	for i := 0; i < min(r.Samples, fileSamples) && err == nil; i++ {
		err = errors.Join(f.copyBare(ctx, twin, uint16(directPort+i)), f.copyThrough(ctx, sandbox))
	}
	growthMB := stopWatching()
	guestAfter, guestErr := daemonMB(ctx, sandbox)
	if err := errors.Join(err, guestErr); err != nil {
		return err
	}

	suffix := fmt.Sprintf(" (%d MB)", r.FileMB)
	p50 := r.addMeasures(f.samples, suffix, bareUp, fileUp, bareDown, fileDown)
	r.addTarget(fileUp+suffix, "speed >= 70% of bare TCP", "ms", p50[fileUp], p50[bareUp]/0.7)
	r.addTarget(fileDown+suffix, "speed >= 70% of bare TCP", "ms", p50[fileDown], p50[bareDown]/0.7)
	for i, hop := range hops {
		r.addTarget("growth of "+hop.Name+" meanwhile", "flat", "MB", growthMB[i], flatMB)
	}
	r.addTarget("growth of the guest's daemon meanwhile", "flat", "MB", guestAfter-guestBefore, flatMB)
	return nil
}

func (f fileRun) copyThrough(ctx context.Context, sandbox *skerry.Sandbox) error {
	if err := f.time(fileUp, func() error { return sandbox.Upload(ctx, filePath, f.content) }); err != nil {
		return err
	}
	return errors.Join(f.time(fileDown, func() error {
		file, err := sandbox.Open(ctx, filePath)
		if err != nil {
			return err
		}
		defer file.Close()
		return check(file, f.sum)
	}), sandbox.Remove(ctx, filePath))
}

func (f fileRun) copyBare(ctx context.Context, in *instance.Instance, port uint16) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return shell.Run(ctx, &http.Client{Transport: in.Guest()}, io.Discard, "python3", "-c", copier, strconv.Itoa(int(port)), filePath)
	})
	over := func(name string, use func(net.Conn) error) error {
		conn, err := awaitPort(ctx, in, port)
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { conn.Close() })()
		return f.time(name, func() error { return use(conn) })
	}
	group.Go(func() error {
		if err := over(bareUp, func(conn net.Conn) error {
			_, err := f.content.WriteTo(conn)
			// The guest closes its side once the file is written.
			return errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite(), check(conn, 0))
		}); err != nil {
			return err
		}
		return over(bareDown, func(conn net.Conn) error { return check(conn, f.sum) })
	})
	return group.Wait()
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

// watchGrowth returns a function that ends it, and gives the most that each has grown by.
func watchGrowth(processes []process) (stop func() []float64) {
	growthMB, done := make([]float64, len(processes)), make(chan struct{})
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
