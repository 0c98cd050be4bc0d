package command

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/e2b/processpb"
)

// openTerminal gives cmd a new controlling terminal. After an error the caller
// calls close. It does without creack/pty, whose files ignore deadlines and
// tie up a thread for each read.
func (s *stdio) openTerminal(cmd *exec.Cmd, size *processpb.Terminal_Size) error {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.input = master
	s.terminal = true
	s.outputs = []output{{fromTerminal, master}}

	var number uint32
	err = withDescriptor(master, func(fd int) (err error) {
		if number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN); err != nil {
			return err
		}
		return unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	})
	if err != nil {
		return err
	}
	replica, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	s.theirs = append(s.theirs, replica)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = replica, replica, replica
	cmd.SysProcAttr.Setctty = true
	return s.resize(size)
}

func (s *stdio) resize(size *processpb.Terminal_Size) error {
	cols, rows := cmp.Or(size.GetCols(), 80), cmp.Or(size.GetRows(), 24)
	if max(cols, rows) > math.MaxUint16 {
		return invalid("a terminal has at most %d columns and rows, not %d by %d", math.MaxUint16, cols, rows)
	}
	return withDescriptor(s.input, func(fd int) error {
		return unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(cols), Row: uint16(rows)})
	})
}
