package interp

import (
	"archive/zip"
	"cmp"
	"context"
	"embed"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

//go:embed skerry_kernel/*.py
var pythonSource embed.FS

// pythonBootstrap imports the kernel from the archive on descriptor 4, with the
// working directory off the import path. It moves the archive out of user code's
// way and keeps it open, for modules loaded later. Any Python 3 can parse it.
const pythonBootstrap = `import sys
sys.path[:] = filter(None, sys.path)
if sys.version_info < (3, 11):
    sys.exit("%s is Python %d.%d; install Python 3.11 or later, and IPython" % (sys.executable, *sys.version_info[:2]))
import fcntl, importlib.util, os
if not importlib.util.find_spec("IPython") or __import__("IPython").version_info < (8, 12):
    sys.exit("IPython 8.12 or later is not installed; run: %s -m pip install --upgrade ipython" % sys.executable)
sys.path.insert(0, "/proc/self/fd/%d" % fcntl.fcntl(4, fcntl.F_DUPFD_CLOEXEC, 200))
os.close(4)
import skerry_kernel
del sys.path[0]
from skerry_kernel.main import main
main()`

// pythonDriver drives skerry_kernel, which runs IPython's shell.
type pythonDriver struct{ *channel }

func preparePython(l *launch) (driver, error) {
	// -u leaves C's stdio unbuffered.
	program := cmp.Or(l.config.Python, "python3")
	err := l.run("install Python 3.11 or later, and IPython", program, "-u", "-c", pythonBootstrap)
	if err != nil {
		return nil, err
	}
	c, err := l.passChannel()
	if err != nil {
		return nil, err
	}
	return pythonDriver{c}, l.passSource(func(w io.Writer) error {
		archive := zip.NewWriter(w)
		return errors.Join(archive.AddFS(pythonSource), archive.Close())
	})
}

func (d pythonDriver) exchange(ctx context.Context, req request, out sink) error {
	if err := d.sendRequest(req); err != nil {
		return err
	}
	defer d.kernel.interruptWhenDone(ctx, d.interrupt)()
	report, err := d.relay(out)
	req.Cell.takeReport(report)
	return err
}

// interrupt cannot reach a later cell: each signal is aimed at the thread that
// reads requests, which therefore handles it before it sees the next one. Nor is
// one lost by arriving before its cell begins: the kernel then finds the word
// "interrupt" behind the request.
func (d pythonDriver) interrupt(attempt int) {
	// Errors here mean that the kernel has ended, which its reader reports.
	if attempt == 0 {
		_ = d.send([]byte("interrupt\n"))
	}
	_ = unix.Tgkill(d.kernel.pid, d.kernel.pid, unix.SIGINT)
	if attempt > 0 {
		// The cell may be in os.system, which ignores SIGINT until its child
		// ends. This comes second because it also stops earlier cells' jobs.
		interruptFollowers(d.kernel.pid)
	}
}
