// Package transfer copies files and directories between this host and a sandbox, as
// `cp -r` would. A file goes through the sandbox's file API. A directory goes as one stream
// through the sandbox's tar, which keeps modes, links and names that are not UTF-8. In an isolate
// it goes file by file.
package transfer

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"unicode/utf8"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
	"skerry.dev/skerry/tools/cli/progress"
)

const (
	// maxSkipped bounds Summary.Skipped.
	maxSkipped = 100
	notCopied  = "is not a file, a directory or a link"
	badName    = "is not a possible name on Windows"
)

// onWindows says that this host has no modes, no plain symbolic links, and fewer possible names.
const onWindows = runtime.GOOS == "windows"

// Summary is what a copy has done.
type Summary struct {
	// Destination is the file or directory that was written.
	Destination string `json:"destination"`
	Files       int    `json:"files"`
	Bytes       int64  `json:"bytes"`
	// Skipped names the first entries that were left out, and says why.
	Skipped []string `json:"skipped,omitempty"`
}

// A job is one copy.
type job struct {
	Summary
	sandbox  *skerry.Sandbox
	progress *progress.Line
}

func (j *job) skip(name, why string) {
	if len(j.Skipped) < maxSkipped {
		j.Skipped = append(j.Skipped, fmt.Sprintf("%.200q %s", name, why))
	}
}

// counted returns the content of one more file.
func (j *job) counted(content io.Reader) io.Reader {
	j.Files++
	return io.TeeReader(content, j.progress)
}

func (j *job) summary() Summary {
	j.Bytes = j.progress.Bytes()
	return j.Summary
}

// nameOf returns what a source is called inside a directory that it is copied into, or
// "" if its contents go there. It is always the user's word, and never the guest's.
func nameOf(source string) string {
	name := path.Base(source)
	if name == "." || name == ".." || name == "/" || strings.TrimRight(source, "/") == "~" {
		return ""
	}
	return name
}

// nameOfLocal is nameOf, for a path of this host.
func nameOfLocal(source string) string {
	return nameOf(filepath.ToSlash(strings.TrimPrefix(source, filepath.VolumeName(source))))
}

// stat describes a path in the sandbox. It gives nothing for one that is missing, or cannot be asked about.
func (j *job) stat(ctx context.Context, remote string) (skerry.FileInfo, error) {
	if !utf8.ValidString(remote) {
		return skerry.FileInfo{}, nil
	}
	info, err := j.sandbox.Stat(ctx, remote)
	if skerry.StatusOf(err) == http.StatusNotFound {
		return info, nil
	}
	return info, err
}

// shell runs a script that finds a path in $p, with all its bytes.
func (j *job) shell(ctx context.Context, script, remote string, stdio skerry.Stdio) error {
	if remote == "~" || strings.HasPrefix(remote, "~/") {
		remote = "." + remote[1:]
	} else if !path.IsAbs(remote) {
		remote = "./" + remote // so that it is no option
	}
	var escaped strings.Builder
	for _, b := range []byte(remote) {
		fmt.Fprintf(&escaped, `\0%03o`, b)
	}
	const decode = `p=$(printf %bx "$1"); p=${p%x}; ` // the x keeps newlines at the end
	complaints := clip.New(2 << 10)
	stdio.Err = complaints
	args := []string{"/bin/sh", "-c", decode + script, "sh", escaped.String()}
	exit, err := j.sandbox.Exec(ctx, skerry.CommandOptions{Args: args, Dir: "~"}, stdio)
	switch {
	case err != nil:
		return err
	case exit.Code == 127:
		return fmt.Errorf("the sandbox lacks a program (%s); add it to the template, or copy plain files one by one",
			strings.TrimSpace(complaints.String()))
	case exit.Code != 0:
		return fmt.Errorf("in the sandbox: %s", strings.TrimSpace(complaints.String()+exit.Signal+" "+exit.Problem))
	}
	return nil
}
