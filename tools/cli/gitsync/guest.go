package gitsync

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io"
	"strings"
)

// These are in the home of the sandbox's user. guest.sh has them too.
const (
	// Dir has the project's working tree.
	Dir = "skerry-work"
	// stagingDir has the repositories until they are checked out, and the files on their way.
	stagingDir = ".skerry-work"
)

// A Machine is a sandbox. Its programs start in its user's home, and its paths are relative to that.
type Machine interface {
	// Run returns a program's output, or an error if it fails.
	Run(ctx context.Context, args []string, env map[string]string) (string, error)
	Upload(ctx context.Context, path string, content io.Reader) error
	Open(ctx context.Context, path string) (io.ReadCloser, error)
}

//go:embed guest.sh
var guestScript string

// inGuest calls a function of guest.sh, and returns what it has printed as lines of a name and a value.
func (j *job) inGuest(m Machine, args ...string) map[string][]string {
	if j.err != nil {
		return nil
	}
	// In a variable, the script stays out of the sandbox's log and timeline.
	args = append([]string{"/bin/sh", "-c", `eval "$SKERRY_WORK"`, "skerry-work"}, args...)
	out, err := m.Run(j.ctx, args, map[string]string{"SKERRY_WORK": guestScript})
	j.fail(err)
	answers := map[string][]string{}
	for _, line := range split(out, "\n") {
		name, value, _ := strings.Cut(line, " ")
		answers[name] = append(answers[name], value)
	}
	return answers
}

// keyOf names a repository's files in stagingDir.
func keyOf(path string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(path))) }

// escape makes a path an argument for printf's %b, since a command's arguments have to be UTF-8.
// A slash follows it, so that a shell keeps a line break at its end.
func escape(path string) string {
	var out strings.Builder
	for _, b := range []byte(path) {
		if b < ' ' || b > '~' || b == '\\' {
			fmt.Fprintf(&out, `\0%03o`, b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String() + "/"
}

// Command returns the arguments that run a program in the sandbox's copy of the project's directory,
// with the PATH of a login. They are to be started in Dir.
func (p Project) Command(program []string) []string {
	const script = `dir=./$(printf %b "$1") && mkdir -p "$dir" && cd "$dir" && shift && exec "$@"`
	return append([]string{"/bin/sh", "-l", "-c", script, "sh", escape(p.prefix)}, program...)
}
