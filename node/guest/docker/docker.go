// Package docker runs dockerd in a sandbox whose image has it enabled. A sandbox has no systemd,
// so this does what Docker's unit would, and gives dockerd the storage, cgroup and firewall
// that work on every runtime.
package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"skerry.dev/skerry/node/guest/spawn"
)

const (
	logFile = "/var/log/docker.log"

	// startLimit is how long a boot waits for dockerd, which then goes on starting.
	startLimit   = time.Minute
	restartDelay = time.Second
)

// A Service supervises dockerd.
type Service struct {
	Spawner *spawn.Spawner
	// MountDisk makes a directory fit to hold the layers of an overlay, on the sandbox's disk.
	MountDisk func(dir string) error

	once    sync.Once
	settled chan struct{} // closed once dockerd has first become ready, or has failed
}

// Start returns once dockerd is ready or has failed, or at once if the image does not enable it.
// A failure leaves the sandbox usable, and is told to Docker's clients. Start may be repeated.
func (s *Service) Start(ctx context.Context) {
	if !isEnabled("/") {
		return
	}
	s.once.Do(func() {
		s.settled = make(chan struct{})
		go s.supervise(sync.OnceFunc(func() { close(s.settled) }))
	})
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	select {
	case <-s.settled:
	case <-ctx.Done():
	}
}

// isEnabled reports whether systemd would start Docker in the file system at root.
func isEnabled(root string) bool {
	units := filepath.Join(root, "etc/systemd/system")
	if target, _ := os.Readlink(filepath.Join(units, "docker.service")); target == os.DevNull {
		return false // it is masked
	}
	services, _ := filepath.Glob(units + "/*.wants/docker.service") // the patterns are valid
	sockets, _ := filepath.Glob(units + "/*.wants/docker.socket")
	return len(services)+len(sockets) > 0
}

// supervise returns only if the user's own dockerd has taken the place of ours.
func (s *Service) supervise(settle func()) {
	defer settle()
	host := &host{spawner: s.Spawner, mountDisk: s.MountDisk}
	for {
		err := s.run(host, settle)
		if err == nil {
			time.Sleep(restartDelay)
			continue
		}
		note(err)
		if err := explain(socketFile, err, settle); err != nil {
			note(err)
			return
		}
	}
}

// run runs dockerd until it ends. It returns an error if that was before it had become ready.
func (s *Service) run(host *host, onReady func()) error {
	cmd, err := host.prepare()
	if err != nil {
		return err
	}
	log, err := openLog()
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log

	_ = os.Remove(notifyFile) // of an earlier run
	notices, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: notifyFile})
	if err != nil {
		return err
	}
	defer notices.Close()
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+notifyFile)
	process, err := s.Spawner.Start(cmd)
	if err != nil {
		return err
	}
	go func() {
		process.Wait()
		notices.Close()
	}()
	ready := awaitReady(notices)
	if ready {
		onReady()
	}
	process.Wait()
	if !ready {
		return fmt.Errorf("dockerd ended while it was starting: %s", lastLine(logFile))
	}
	return nil
}

// awaitReady reads what dockerd would tell systemd. It reports false once notices is closed.
func awaitReady(notices net.Conn) bool {
	message := make([]byte, 256)
	for {
		n, err := notices.Read(message)
		if err != nil {
			return false
		}
		if string(message[:n]) == "READY=1" {
			return true
		}
	}
}

// findProgram is exec.LookPath for searchPath. A microVM's init has no PATH of its own.
func findProgram(name string) (string, error) {
	for _, dir := range filepath.SplitList(searchPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", errors.New(name + " is not installed")
}
