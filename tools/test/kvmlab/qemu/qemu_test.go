package qemu

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/tools/ops/shell"
	"skerry.dev/skerry/tools/test/need"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// addLayer gives a machine's image a copy of one of its programs, with file capabilities unless those are empty.
func addLayer(t *testing.T, cfg *Config, from, to, capabilities string) {
	stack, err := rootfs.OpenStack(append([]string{cfg.Lib.RootImage()}, cfg.UpperLayers...)...)
	check(t, err)
	defer stack.Close()
	tree, err := stack.Tree()
	check(t, err)
	program, err := tree.ReadFile(from, 1<<20)
	check(t, err)

	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	records := map[string]string{"SCHILY.xattr.security.capability": capabilities}
	check(t, archive.WriteHeader(&tar.Header{Name: to, Mode: 0o755, Size: int64(len(program)), PAXRecords: records}))
	_, err = archive.Write(program)
	check(t, errors.Join(err, archive.Close()))
	check(t, tree.Apply(t.Context(), io.NewSectionReader(bytes.NewReader(data.Bytes()), 0, int64(data.Len()))))

	layout, err := tree.Layout(1 + len(cfg.UpperLayers))
	check(t, err)
	path := filepath.Join(t.TempDir(), "layer")
	check(t, write(path, func(f *os.File) error { return layout.Write(t.Context(), f) }))
	cfg.UpperLayers = append(cfg.UpperLayers, path)
}

// This checks a microVM's kernel, init and daemon. It is no test of Firecracker.
func TestTheGuestBootsAndServes(t *testing.T) {
	const lib = "../../../../lib/skerry"
	need.Built(t, lib+"/kernel", "build")
	need.Program(t, "qemu-system-x86_64")
	cfg := Config{Lib: lib, Dir: t.TempDir(), MemoryMB: 256, DiskMB: 32}
	addLayer(t, &cfg, "/usr/bin/hostname", "/opt/hostname", "")
	addLayer(t, &cfg, "/usr/bin/grep", "/opt/grep", "\x01\x00\x00\x02\x00\x04"+strings.Repeat("\x00", 14))
	m, err := Boot(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	future := timestamppb.New(time.Date(2100, 6, 1, 0, 0, 0, 0, time.UTC))
	control := guestpb.NewControlClient(m.Client, shell.URL)
	if _, err := control.Refresh(t.Context(), &guestpb.RefreshRequest{Seed: []byte("seed"), Now: future}); err != nil {
		t.Fatal(err)
	}
	resp, err := m.Client.Post(shell.URL+volumepb.StartPath, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	resp.Body.Close()

	for _, c := range [][2]string{
		{"cat /proc/1/comm; hostname; id -un; sudo id -un", "skerry-guest\nsandbox\nuser\nroot"},
		{"pgrep -cf ^skerry-mounter; sudo stat -c %F /dev/fuse", "1\ncharacter special file"},
		{"/opt/hostname; /opt/grep CapEff /proc/self/status", "sandbox\nCapEff:\t0000000000000400"},
		{"date +%Y", "2100"},
		{"ulimit -n; ulimit -u", "65536\n2048"},
		{"cat <(echo pipe); script -qc tty /dev/null | cut -c1-8", "pipe\n/dev/pts"},
		{"sudo mv /etc/apt /etc/moved; ls -d /etc/moved/apt.conf.d", "/etc/moved/apt.conf.d"},
		{"head -c 40M /dev/zero 2>&1 >/tmp/fill | grep -o 'No space'; rm /tmp/fill", "No space"},
		{"grep -c '^vmw_vsock_virtio_transport ' /proc/modules; cut -c1-10 /sys/class/misc/hw_random/rng_current",
			"1\nvirtio_rng"},
		{"(python3 -c 'b\"x\" * (1 << 30)'; echo $?) 2>/dev/null | grep -c '^1\\|137'", "1"},
		{"python3 -c 'import socket; s = socket.create_server((\"localhost\", 0)); " +
			"socket.create_connection(s.getsockname()); print(1)'", "1"},
	} {
		var output strings.Builder
		err := shell.Run(t.Context(), m.Client, &output, "bash", "-c", c[0])
		if err != nil || strings.TrimSpace(output.String()) != c[1] {
			t.Errorf("%s\ngave %q, %v\nwant %q\n%s", c[0], output.String(), err, c[1], m.Console())
		}
	}
}
