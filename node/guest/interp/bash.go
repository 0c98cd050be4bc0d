package interp

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/cellapi"
)

// bashSetup is the first thing that the shell reads from its channel, which is
// its stdin. The shell is an interactive one, since only that kind can give up a
// command, from any depth, and live on. SIGINT makes it do so.
//
// Its prompts go nowhere: stdout and stderr are kept for cells on descriptors
// 252 and 254, and the cell's text is on 253. It reports the beginning and the
// end of a cell, by its count, as "done begin COUNT" and "done end COUNT STATUS".
const bashSetup = `exec 252>&1 253<&3 254>&2 3<&- >/dev/null 2>&1
unset HISTFILE TMOUT
set +o history -o errtrace
shopt -s extglob
PATH=$HOME/.local/bin:$PATH
trap '' INT
trap 'builtin kill -INT $$' 64
trap '{ __skerry_failed__ $? "$_"; } 2>/dev/null' ERR
__skerry_failed__() {
	if [[ $- == *e* && $BASHPID == "$$" ]]; then
		__skerry_status__=$1
		builtin set +e
		builtin kill -INT $$
	fi
}
__skerry_begin__() {
	builtin trap - INT
	builtin echo "done begin $1" >&0
}
__skerry_end__() {
	builtin local status=$?
	builtin trap '' INT
	builtin set +e
	builtin echo "done end $1 ${__skerry_status__:-$status}" >&0
	builtin unset __skerry_status__
}
readonly -f __skerry_failed__ __skerry_begin__ __skerry_end__
echo "done $$" >&0
`

// bashInterrupt has the shell send itself SIGINT once its foreground command has
// ended. It would disregard one that came while a command survived it.
const bashInterrupt = unix.Signal(64)

// bashDriver drives a plain bash, by sending it commands.
type bashDriver struct {
	*channel
	script *os.File // holds the cell, as the shell reads its stdin a byte at a time
	seeded *bool    // a cell has chosen its own random seed
}

func prepareBash(l *launch) (driver, error) {
	if err := l.run("install bash", "bash", "--norc", "--noprofile", "--noediting", "+H", "+m", "-i"); err != nil {
		return nil, err
	}
	c, theirs, err := l.openChannel()
	if err != nil {
		return nil, err
	}
	script, err := memoryFile()
	if err != nil {
		return nil, err
	}
	l.kernel.links = append(l.kernel.links, script)
	l.cmd.Stdin = theirs
	l.pass(script)
	return bashDriver{c, script, new(false)}, nil
}

func (d bashDriver) greet(log sink) error {
	if err := d.send([]byte(bashSetup)); err != nil {
		return err
	}
	return d.channel.greet(log)
}

func (d bashDriver) exchange(ctx context.Context, req request, out sink) error {
	var commands []byte
	for name, value := range req.SetEnv {
		if canSetInBash(name) {
			commands = fmt.Appendf(commands, "builtin export %s=%s\n", name, quoteForBash(value))
		}
	}
	if req.Reseed && !*d.seeded {
		commands = fmt.Appendf(commands, "RANDOM=%d\n", freshSeed())
	}
	if req.Cell == nil {
		return d.send(commands)
	}

	d.kernel.count(req.Cell, out)
	d.kernel.output.direct(&lineByLine{sink: out, left: maxSeparateLines})
	*d.seeded = *d.seeded || assignsRandom(req.Cell.Code)
	if err := d.writeScript(req.Cell.Code); err != nil {
		return err
	}
	commands = fmt.Appendf(commands, "__skerry_begin__ %d; ", req.Cell.Count)
	for name, value := range req.Cell.Env {
		commands = fmt.Appendf(commands, "%s=%s ", name, quoteForBash(value))
	}
	commands = append(commands, `\. /proc/self/fd/253 </dev/null >&252 2>&254 252>&- 254>&-`...)
	status, err := d.run(ctx, req.Cell, commands, out)
	if err == nil && status != "0" {
		out.Line(cellapi.ErrorLine("ExitStatus", status, "ExitStatus: the cell ended with status "+status+"\n"))
	}
	return err
}

// maxSeparateLines of a cell's output are a message each. More are hardly echoes, and are gathered.
const maxSeparateLines = 10_000

// lineByLine takes each line for a print, since a shell says nothing of where an echo ends.
type lineByLine struct {
	sink
	left int
}

func (l *lineByLine) Text(from cellapi.Descriptor, data []byte) {
	for ; l.left > 0; l.left-- {
		n := bytes.IndexByte(data, '\n') + 1
		if n == 0 {
			break
		}
		l.Announce(from, n)
		l.sink.Text(from, data[:n])
		data = data[n:]
	}
	l.sink.Text(from, data)
}

// writeScript makes the cell one command. An interactive shell would otherwise
// go on to the next line after an error such as ${name:?}.
func (d bashDriver) writeScript(code string) error {
	for line := range strings.Lines(code) {
		line = strings.TrimSpace(line)
		if line != "" && line[0] != '#' { // braces may not be empty
			return fill(d.script, []byte("{ "+code+"\n\n}\n"))
		}
	}
	return fill(d.script, nil)
}

// run sends a cell's commands, and returns its exit status.
func (d bashDriver) run(ctx context.Context, c *cell, commands []byte, out sink) (string, error) {
	// This is a line of its own, which is read however the cell's line has ended.
	end := fmt.Appendf(nil, "\n__skerry_end__ %d\n", c.Count)
	// The shell starts nothing between cells, so the list from the end of the last one will do.
	c.before, c.maySpawn = d.kernel.processes, true
	if c.before == nil {
		c.before = listProcesses()
	}
	begin, stop := d.kernel.interruptOnceBegun(ctx, func(attempt int) {
		// Errors here mean that the kernel has ended, which its reader reports.
		_ = unix.Kill(d.kernel.pid, bashInterrupt)
		interruptNewChildren(d.kernel.pid, c.before, attempt)
		// A late interrupt may hit the first end. It cannot get past this one.
		_ = d.send(end)
	})
	defer stop()
	if err := d.send(append(commands, end...)); err != nil {
		return "", err
	}
	for { // past the spare ends of an interrupted cell
		report, err := d.relay(out)
		if status, ended := strings.CutPrefix(report, fmt.Sprintf("end %d ", c.Count)); ended || err != nil {
			return status, err
		}
		if report == fmt.Sprint("begin ", c.Count) {
			begin()
		}
	}
}

// freshSeed returns 31 random bits. Those of math/rand are the same in every clone.
func freshSeed() uint32 {
	var seed [4]byte
	rand.Read(seed[:])
	return binary.BigEndian.Uint32(seed[:]) >> 1
}

func checkBashEnv(env map[string]string) error {
	for name := range env {
		if !canSetInBash(name) {
			return fmt.Errorf("bash cannot set a variable named %.100q", name)
		}
	}
	return nil
}

func canSetInBash(name string) bool {
	const digits = "0123456789"
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	readOnly := []string{"BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"}
	isIdentifier := strings.IndexAny(name, letters) == 0 && strings.Trim(name, letters+digits) == ""
	return isIdentifier && !slices.Contains(readOnly, name)
}

// quoteForBash returns text as one word of printable ASCII.
func quoteForBash(text string) []byte {
	word := []byte("$'")
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			word = fmt.Appendf(word, `\x%02x`, b)
		} else {
			word = append(word, b)
		}
	}
	return append(word, '\'')
}

// assignsRandom goes by a cell's text, since Bash does not show whether $RANDOM has been seeded.
func assignsRandom(code string) bool {
	words := strings.FieldsFunc(code, func(r rune) bool { return strings.ContainsRune(" \t\n;&|(){", r) })
	return slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "RANDOM=") })
}
