package interp

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/cellapi"
)

// environment is a list of NAME=value in which the last value of a name counts.
type environment []string

func (c *Config) environment(sandbox map[string]string) environment {
	env := append(slices.Clone(c.Env), "HOME="+c.User.Home, "USER="+c.User.Name, "LOGNAME="+c.User.Name)
	for name, value := range sandbox {
		env = append(env, name+"="+value)
	}
	return env
}

func (e environment) get(name string) string {
	for _, pair := range slices.Backward(e) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// programDirs are those of PATH, and then those that it may have been set to leave out.
func (e environment) programDirs() []string {
	dirs := append(filepath.SplitList(e.get("PATH")), e.get("HOME")+"/.local/bin", "/usr/local/bin", "/usr/bin", "/bin")
	return slices.DeleteFunc(dirs, func(dir string) bool { return !filepath.IsAbs(dir) })
}

// launch is a kernel's command while its language prepares it.
type launch struct {
	config *Config
	kernel *kernel
	cmd    *exec.Cmd
	theirs []io.Closer // to close once the kernel has its copies
}

func newLaunch(config *Config, k *kernel, cwd string) *launch {
	cmd := &exec.Cmd{Dir: cwd, Env: config.environment(k.env), SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if user := config.User; int(user.UID) != os.Getuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	return &launch{config: config, kernel: k, cmd: cmd}
}

func (l *launch) env() environment { return l.cmd.Env }

// run sets the program and its arguments. If there is no such program, the
// error gives the remedy.
func (l *launch) run(remedy, program string, args ...string) error {
	candidates := []string{program}
	if !filepath.IsAbs(program) {
		candidates = nil
		for _, dir := range l.env().programDirs() {
			candidates = append(candidates, filepath.Join(dir, program))
		}
	}
	for _, path := range candidates {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			l.cmd.Path = path
			l.cmd.Args = append([]string{path}, args...)
			return nil
		}
	}
	return fmt.Errorf("%s was not found; %s", program, remedy)
}

// pass gives the kernel file as its next descriptor, from 3 on.
func (l *launch) pass(file *os.File) { l.cmd.ExtraFiles = append(l.cmd.ExtraFiles, file) }

// passSource is pass for a file that holds what write writes.
func (l *launch) passSource(write func(io.Writer) error) error {
	file, err := memoryFile()
	if err != nil {
		return err
	}
	l.theirs = append(l.theirs, file)
	l.pass(file)
	var source bytes.Buffer
	if err := write(&source); err != nil {
		return fmt.Errorf("write the kernel's source: %w", err)
	}
	return fill(file, source.Bytes())
}

// fill replaces the contents of a file from memoryFile. It writes through a mapping, since
// gVisor refuses a write for as long as the memory of a process that was just killed has
// not been freed.
func fill(file *os.File, data []byte) error {
	if err := file.Truncate(int64(len(data))); err != nil || len(data) == 0 {
		return err
	}
	mapped, err := unix.Mmap(int(file.Fd()), 0, len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	copy(mapped, data)
	return unix.Munmap(mapped)
}

// memoryFile needs no disk, so that a context starts even when that is full.
func memoryFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("kernel", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "kernel"), nil
}

// openChannel returns a channel, and the kernel's end of it.
func (l *launch) openChannel() (*channel, *os.File, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	ours, theirs, err := l.split(fds)
	l.kernel.links = append(l.kernel.links, ours)
	if err != nil {
		return nil, nil, err
	}
	return newChannel(l.kernel, ours), theirs, nil
}

// passChannel opens a channel, and passes its other end.
func (l *launch) passChannel() (*channel, error) {
	c, theirs, err := l.openChannel()
	l.pass(theirs)
	return c, err
}

// connectOutput gives the kernel its stdout and stderr, and an empty stdin
// unless it has another.
func (l *launch) connectOutput(log sink) (err error) {
	if l.cmd.Stdin == nil {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		l.cmd.Stdin = null
		l.theirs = append(l.theirs, null)
	}
	var ours [2]*os.File
	defer func() {
		if err != nil {
			ours[cellapi.Stdout].Close() // either may be nil
			ours[cellapi.Stderr].Close()
		}
	}()
	for from, stream := range []*io.Writer{&l.cmd.Stdout, &l.cmd.Stderr} {
		var fds [2]int
		if err := unix.Pipe2(fds[:], unix.O_CLOEXEC); err != nil {
			return os.NewSyscallError("pipe2", err)
		}
		if ours[from], *stream, err = l.split(fds); err != nil {
			return err
		}
	}
	l.kernel.output, err = newOutput(ours, log)
	return err
}

// split returns both ends even with an error. Only ours is non-blocking, which
// puts it on Go's poller.
func (l *launch) split(fds [2]int) (ours, theirs *os.File, err error) {
	err = unix.SetNonblock(fds[0], true)
	ours, theirs = os.NewFile(uintptr(fds[0]), "kernel"), os.NewFile(uintptr(fds[1]), "kernel")
	l.theirs = append(l.theirs, theirs)
	return ours, theirs, err
}
