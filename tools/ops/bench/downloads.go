package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/tools/ops/shell"
)

const (
	downloadBare     = "download, with no proxy"
	downloadOpen     = "download, open policy"
	downloadFiltered = "download, through an allowlist"

	// directPort is the first of the guest's ports that are reached over its own link.
	directPort      = 9000
	downloadSamples = 11
)

// allowlist is as long as a strict user's might be. The entry that matches is its last.
func allowlist() (entries []string) {
	for i := range 10 {
		entries = append(entries, fmt.Sprintf("*.mirror%d.test", i), fmt.Sprintf("203.0.113.%d/28", 16*i))
	}
	return append(entries, siteName)
}

// downloader is the guest's side. It prints its seconds, from having a connection to its end.
const downloader = `
import socket, sys, time
megabytes, host, port = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
conn = socket.create_connection((host, port)) if host else socket.create_server(("", port)).accept()[0]
began, buffer, total = time.monotonic(), bytearray(1 << 20), 0
conn.sendall(f"GET /{megabytes} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
while n := conn.recv_into(buffer):
    total += n
assert total == megabytes << 20, total
print(time.monotonic() - began)
`

// downloadsBench measures what the egress proxy costs a download, in one sandbox of the baseline. Without the proxy,
// the server's socket is at the other end of the sandbox's own link, which no network can beat.
type downloadsBench struct {
	baseline  baseline
	megabytes int
	rounds    int
	taken     samples
}

func newDownloadsBench(e environment) benchmark {
	return downloadsBench{
		baseline:  e.baseline,
		megabytes: e.cfg.DownloadMB,
		rounds:    min(e.cfg.Samples, downloadSamples),
		taken:     samples{},
	}
}

func (b downloadsBench) run(ctx context.Context, report *Report) error {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	in, err := b.baseline.restore(ctx)
	if err != nil {
		return err
	}
	defer in.Destroy()
	b.baseline.host.Egress().Serve()
	for i := range b.rounds {
		if err := b.sampleDirect(ctx, in, directPort+i); err != nil {
			return err
		}
		if err := b.sampleProxied(ctx, in, downloadOpen, nil); err != nil {
			return err
		}
		if err := b.sampleProxied(ctx, in, downloadFiltered, allowlist()); err != nil {
			return err
		}
	}
	suffix := fmt.Sprintf(" (%d MB)", b.megabytes)
	p50 := report.addMeasures(b.taken, suffix, downloadBare, downloadOpen, downloadFiltered)
	report.addTarget(downloadFiltered+suffix, "speed >= 80% of that with no proxy", "ms",
		p50[downloadFiltered], p50[downloadBare]/0.8)
	return nil
}

// sampleDirect has the guest listen, and sends the download to its port.
func (b downloadsBench) sampleDirect(ctx context.Context, in *instance.Instance, port int) error {
	go func() {
		if conn, err := awaitPort(ctx, in, uint16(port)); err == nil {
			sendDownload(conn)
		}
	}()
	return b.sample(ctx, in, downloadBare, "", port)
}

func (b downloadsBench) sampleProxied(ctx context.Context, in *instance.Instance, name string, allow []string) error {
	egress := &networkpb.Egress{Lists: &networkpb.Lists{Allow: allow}}
	config := &networkpb.EgressConfig{Network: &networkpb.Network{Egress: egress}}
	if err := in.Egress().Apply(inject.Subject{}, config); err != nil {
		return err
	}
	return b.sample(ctx, in, name, siteName, 80)
}

func (b downloadsBench) sample(ctx context.Context, in *instance.Instance, name, host string, port int) error {
	var output strings.Builder
	err := shell.Run(ctx, &http.Client{Transport: in.Guest()}, &output,
		"python3", "-c", downloader, strconv.Itoa(b.megabytes), host, strconv.Itoa(port))
	took, parseErr := time.ParseDuration(strings.TrimSpace(output.String()) + "s")
	if err := errors.Join(err, parseErr); err != nil {
		return fmt.Errorf("%s: %w: %.500s", name, err, &output)
	}
	b.taken.add(name, took)
	return nil
}

// awaitPort connects over the sandbox's own link, once something listens.
func awaitPort(ctx context.Context, in *instance.Instance, port uint16) (net.Conn, error) {
	for {
		conn, err := in.Network().Dial(ctx, port)
		if err == nil || ctx.Err() != nil {
			return conn, err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
