package userns

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// A holder listens on an abstract socket, which leaves no file behind. It sends each caller its
// PID, in decimal, and stays until that caller has joined. It may be of an earlier release.
const (
	holderName = "skerry-namespaces"
	listenerFD = 3

	joinTimeout = time.Minute
	joinPoll    = 5 * time.Millisecond
	// A try fails if it meets a holder that is ending, or another caller that is starting one.
	maxTries = 20
)

// socketFor names the socket of a directory's holder.
func socketFor(dir string) (*net.UnixAddr, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	// Containers that share the host's network share such names too.
	pids, err := os.Readlink("/proc/self/ns/pid")
	sum := sha256.Sum256([]byte(pids + resolve(dir)))
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@%s-%d-%.12x", holderName, os.Geteuid(), sum)}, err
}

// resolve follows the links in the part of an absolute path that exists.
func resolve(path string) string {
	if real, err := filepath.EvalSymlinks(path); err == nil {
		return real
	}
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

// reachHolder returns the PID of a directory's holder, which it starts if need be.
func reachHolder(dir string) (pid int, _ error) {
	socket, err := socketFor(dir)
	if err != nil {
		return 0, err
	}
	for try := range maxTries {
		time.Sleep(time.Duration(try) * joinPoll)
		var conn *net.UnixConn
		if conn, err = net.DialUnix("unix", nil, socket); err != nil {
			conn, err = startHolder(socket, dir)
		}
		if err == nil {
			pid, err = askHolder(conn)
		}
		if _, isFinal := errors.AsType[*Obstacle](err); isFinal || err == nil {
			return pid, err
		}
	}
	return 0, fmt.Errorf("reaching the process %s for %s: %w", holderName, dir, err)
}

// startHolder connects before the holder starts, since one that nobody needs ends at once.
func startHolder(socket *net.UnixAddr, dir string) (*net.UnixConn, error) {
	if err := Check(); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	conn, err := net.DialUnix("unix", nil, socket)
	if err != nil {
		return nil, err
	}
	cmd := command(holderName, dir) // the directory is only for `ps` to show
	cmd.ExtraFiles = []*os.File{file}
	if err := cmd.Start(); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func askHolder(conn *net.UnixConn) (pid int, _ error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	closed := raw.Control(func(fd uintptr) { peer, err = peerOf(int(fd)) })
	if err := errors.Join(closed, err, conn.SetDeadline(time.Now().Add(2*joinTimeout))); err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		cause := fmt.Sprintf("user %d has taken the socket %s", peer.Uid, conn.RemoteAddr())
		return 0, &Obstacle{Cause: cause, Fix: "use another --dir"}
	}
	_, err = fmt.Fscanln(conn, &pid)
	return pid, err
}

func peerOf(conn int) (*unix.Ucred, error) {
	return unix.GetsockoptUcred(conn, unix.SOL_SOCKET, unix.SO_PEERCRED)
}

// hold is the holder's whole life. It ends once it is alone in its namespaces.
func hold() error {
	unix.CloseOnExec(listenerFD)
	if err := unix.SetNonblock(listenerFD, true); err != nil {
		return err
	}
	for {
		member, found := openMember()
		timeout := 0
		if found {
			timeout = -1
		}
		events := []unix.PollFd{{Fd: listenerFD, Events: unix.POLLIN}, {Fd: int32(member), Events: unix.POLLIN}}
		ready, err := unix.Poll(events, timeout)
		if found {
			unix.Close(member)
		}
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil || ready == 0:
			return err
		case events[0].Revents != 0:
			admit()
		}
	}
}

// admit answers a caller, and waits until it has joined or ended.
func admit() {
	conn, _, err := unix.Accept4(listenerFD, unix.SOCK_CLOEXEC)
	if err != nil {
		return // it has gone
	}
	defer unix.Close(conn)
	peer, err := peerOf(conn)
	if err != nil || peer.Uid != 0 { // seen from here, our user is root
		return
	}
	if unix.Send(conn, []byte(strconv.Itoa(os.Getpid())+"\n"), unix.MSG_NOSIGNAL) != nil {
		return
	}
	caller, err := unix.PidfdOpen(int(peer.Pid), 0)
	if err != nil {
		return
	}
	defer unix.Close(caller)
	deadline := time.Now().Add(joinTimeout)
	for !isMember(int(peer.Pid)) && time.Now().Before(deadline) {
		ended, _ := unix.Poll([]unix.PollFd{{Fd: int32(caller), Events: unix.POLLIN}}, int(joinPoll.Milliseconds()))
		if ended > 0 {
			return
		}
	}
}

// openMember returns a pidfd of another process in our user namespace or one below it, or else -1.
func openMember() (pidfd int, found bool) {
	// A member may hand over to a child and end while we look, so we look twice.
	for range 2 {
		procs, _ := procfs.AllProcs() // with no /proc, nothing can have joined
		for _, proc := range procs {
			if proc.PID == os.Getpid() || !isMember(proc.PID) {
				continue
			}
			if pidfd, err := unix.PidfdOpen(proc.PID, 0); err == nil {
				return pidfd, true
			}
		}
	}
	return -1, false
}

// isMember relies on the kernel, which shows us no namespace of any other process, or of a zombie.
func isMember(pid int) bool {
	_, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	return err == nil
}
