// Package mounter shows volumes inside a sandbox, through FUSE. It buffers no write, and
// the home knows nothing of it but its locks, so a restored copy just goes on.
//
// It is a process apart from the daemon, which stands still while a child that it starts
// enters its directory, and so could not answer for that directory.
package mounter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// freezeLimit lets mounts go on if their node never thaws them.
	freezeLimit      = 2 * time.Minute
	helloTimeout     = 30 * time.Second
	acceptRetryPause = 50 * time.Millisecond
)

type mounter struct {
	// gate is read-locked from when a request is taken from the kernel until it is answered.
	gate sync.RWMutex

	mu     sync.Mutex
	mounts map[string]*mount // by path
	thaw   func()            // ends the latest freeze
}

// Run is the mounter's process. It does what its node says, and returns only if it cannot listen.
func Run(listen func() (net.Listener, error)) {
	listener, err := listen()
	if err != nil {
		fmt.Print(err)
		return
	}
	os.Stdout.Close()
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) // gVisor kills nothing itself
	m := &mounter{mounts: map[string]*mount{}, thaw: func() {}}
	for {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(acceptRetryPause)
			continue
		}
		go m.serveNode(volumepb.NewConn(conn))
	}
}

func (m *mounter) serveNode(conn *volumepb.Conn) {
	hello := &volumepb.Hello{}
	_ = conn.SetReadDeadline(time.Now().Add(helloTimeout))
	if conn.Receive(hello) != nil {
		conn.Close()
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	if hello.Freeze {
		m.freeze(conn)
		return
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	defer m.thaw()
	welcome := &volumepb.Welcome{}
	if err := m.setMounts(hello.Mounts); err != nil {
		welcome.Problem = strings.ToValidUTF8(err.Error(), "")
	}
	err := conn.Send(welcome)
	mount := m.mounts[hello.Path]
	if err != nil || welcome.Problem != "" || mount == nil {
		conn.Close()
		return
	}
	mount.link.replace(conn, hello.Session)
}

// freeze keeps requests in the kernel during a snapshot. One that had left it would be
// made twice: gVisor starts its system call again, and forks would each repeat it.
//
// A broken connection does not end it, since every copy starts with one.
func (m *mounter) freeze(conn *volumepb.Conn) {
	defer conn.Close()
	ctx, end := context.WithTimeout(context.Background(), freezeLimit)
	defer end()
	m.mu.Lock()
	m.thaw()
	m.thaw = end
	before := map[*nodeLink]*volumepb.Conn{}
	for _, mount := range m.mounts {
		before[mount.link] = mount.link.current()
	}
	m.mu.Unlock()
	released := make(chan struct{})
	go func() {
		if conn.Receive(&volumepb.Hello{}) == nil {
			close(released)
		}
	}()
	m.gate.Lock()
	defer m.gate.Unlock()
	_ = conn.Send(&volumepb.Welcome{})
	select {
	case <-released:
	case <-ctx.Done(): // this may be a copy, which must not go on with its source's sessions
		for link, conn := range before {
			link.drop(conn)
		}
	}
}

// setMounts leaves just these mounted. The caller holds mu.
func (m *mounter) setMounts(wanted []*volumepb.Mount) (err error) {
	for path, mount := range m.mounts {
		isThisOne := func(w *volumepb.Mount) bool { return w.Path == path && w.VolumeId == mount.volumeID }
		if mount.ended.Load() || !slices.ContainsFunc(wanted, isThisOne) {
			delete(m.mounts, path)
			mount.remove()
		}
	}
	for _, w := range wanted {
		if m.mounts[w.Path] != nil {
			continue
		}
		mount, failure := newMount(w, &m.gate)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("mounting volume %s at %s: %w", w.Name, w.Path, failure))
			continue
		}
		m.mounts[w.Path] = mount
	}
	return err
}
