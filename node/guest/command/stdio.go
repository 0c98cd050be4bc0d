package command

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// exitGrace is how long output is still collected after a command's exit,
	// if something else has its pipes open: the tee of "cmd > >(tee log)", say.
	exitGrace = 50 * time.Millisecond
	// maxPipeSize is the most that a pipe can hold, short of root raising it.
	maxPipeSize = 1 << 20
)

// stdio is the daemon's ends of a command's standard streams.
type stdio struct {
	input    *os.File // nil if the command reads /dev/null
	terminal bool     // input is the terminal, which is the only output too
	outputs  []output
	theirs   []*os.File // the command's ends, to close once it has started
}

type output struct {
	source source
	file   *os.File
}

// openPipes connects cmd to new pipes. After an error the caller calls close.
func (s *stdio) openPipes(cmd *exec.Cmd, withStdin bool) error {
	for from, stream := range []*io.Writer{fromStdout: &cmd.Stdout, fromStderr: &cmd.Stderr} {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		*stream = w
		s.outputs = append(s.outputs, output{source(from), r})
		s.theirs = append(s.theirs, w)
	}
	if withStdin {
		r, w, err := os.Pipe()
		if err != nil {
			return err
		}
		cmd.Stdin = r
		s.input = w
		s.theirs = append(s.theirs, r)
	}
	return nil
}

// giveTo lets a user open the streams again, as "echo > /dev/stderr" does.
func (s *stdio) giveTo(uid, gid uint32) error {
	for _, f := range s.theirs {
		if err := f.Chown(int(uid), int(gid)); err != nil {
			return err
		}
	}
	return nil
}

func (s *stdio) closeTheirs() {
	for _, f := range s.theirs {
		f.Close()
	}
	s.theirs = nil
}

func (s *stdio) close() {
	s.closeTheirs()
	for _, o := range s.outputs {
		o.file.Close()
	}
	if s.input != nil {
		s.input.Close()
	}
}

// collect copies the output to log until it ends, or until its read deadline,
// which is set when the command exits. It reports whether there may be more.
func (o output) collect(log *outputLog) (open bool) {
	buf := make([]byte, maxChunkSize)
	for {
		n, err := o.file.Read(buf)
		if n > 0 {
			log.append(o.source, buf[:n])
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			return false
		}
	}

	// A slow client may have kept us from the command's last output.
	_ = o.file.SetReadDeadline(time.Time{})
	for left := maxPipeSize; left > 0; {
		var n int
		err := withDescriptor(o.file, func(fd int) (err error) {
			n, err = unix.Read(fd, buf)
			return err
		})
		if err != nil || n == 0 {
			break
		}
		log.append(o.source, buf[:n])
		left -= n
	}
	return true
}

// discard reads what background jobs write, so that they neither block nor
// die of SIGPIPE.
func (o output) discard() { _, _ = io.Copy(io.Discard, o.file) }

// withDescriptor stands in for f.Fd, which would make f blocking.
func withDescriptor(f *os.File, use func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	if err := raw.Control(func(fd uintptr) { useErr = use(int(fd)) }); err != nil {
		return err
	}
	return useErr
}
