package work

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/clip"
)

const (
	// maxAnswer has room for the IDs of 50,000 tags.
	maxAnswer    = 4 << 20
	maxComplaint = 2 << 10
)

// A machine is a sandbox, as package gitsync wants it.
type machine struct{ sandbox *skerry.Sandbox }

func (m machine) Run(ctx context.Context, args []string, env map[string]string) (string, error) {
	stdout, stderr := clip.New(maxAnswer), clip.New(maxComplaint)
	opts := skerry.CommandOptions{Args: args, Env: env, Dir: "~"}
	exit, err := m.sandbox.Exec(ctx, opts, skerry.Stdio{Out: stdout, Err: stderr})
	if err != nil {
		return "", markTransient(err)
	}
	if exit.Code != 0 {
		said := strings.TrimSpace(stderr.String() + exit.Problem)
		return "", fmt.Errorf("%s (exit code %d in the sandbox)", said, exit.Code)
	}
	return stdout.String(), nil
}

func (m machine) Upload(ctx context.Context, path string, content io.Reader) error {
	return m.sandbox.Upload(ctx, path, content)
}

func (m machine) Open(ctx context.Context, path string) (io.ReadCloser, error) {
	file, err := m.sandbox.Open(ctx, path)
	if err != nil {
		return nil, markTransient(err)
	}
	return download{file}, nil
}

type download struct{ io.ReadCloser }

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = markTransient(err)
	}
	return n, err
}

// A transient error is worth another try.
type transient struct{ error }

func (e transient) Unwrap() error { return e.error }

// markTransient takes the error of a call, and marks it unless the call was refused for good.
func markTransient(err error) error {
	status := skerry.StatusOf(err)
	if status == 0 || status == http.StatusConflict || status == http.StatusTooManyRequests || status >= 500 {
		return transient{err}
	}
	return err
}

func isTransient(err error) bool { return errors.As(err, new(transient)) }
