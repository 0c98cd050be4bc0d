// Package timelinedb exports a sandbox's timeline as one SQLite file. schema.sql describes the file.
package timelinedb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// An export makes a call for each diff, so it waits when it is over its tenant's rate.
	throttledPause = 200 * time.Millisecond
	maxThrottled   = time.Minute
	// callTimeout is above the gateway's own.
	callTimeout = 2 * time.Minute
)

// A Summary says what has been exported.
type Summary struct {
	Path  string `json:"path"`
	Steps int    `json:"steps"`
	Bytes int64  `json:"bytes"`
}

// Export writes a timeline to a file that only its owner can read. A failure leaves what was at the path.
func Export(ctx context.Context, client *skerry.Client, sandboxID, path string) (Summary, error) {
	target, err := resolve(path)
	if err != nil {
		return Summary{}, err
	}
	staged, err := os.CreateTemp(filepath.Dir(target), ".skerry-export-")
	if err != nil {
		return Summary{}, fmt.Errorf("writing %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(staged.Name())
	defer staged.Close()

	steps, err := fill(ctx, client.Timeline(sandboxID), sandboxID, staged.Name())
	if err != nil {
		return Summary{}, err
	}
	info, err := staged.Stat()
	if err := errors.Join(err, staged.Sync(), staged.Close()); err != nil {
		return Summary{}, fmt.Errorf("writing %s: %w", path, err)
	}
	return Summary{Path: path, Steps: steps, Bytes: info.Size()}, os.Rename(staged.Name(), target)
}

// resolve follows links, and refuses what a new database must not replace.
func resolve(path string) (string, error) {
	switch info, err := os.Stat(path); {
	case path == "" || path == "-", err == nil && !info.Mode().IsRegular():
		return "", fmt.Errorf("%q is not a regular file; name one, such as timeline.db", path)
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return "", err
	default:
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return "", err
		}
	}
	// SQLite would apply the old database's journal to the new one.
	for _, journal := range []string{path + "-wal", path + "-journal"} {
		if _, err := os.Lstat(journal); err == nil {
			return "", fmt.Errorf("%s exists, so a program may have that database open; close it, or name another file", journal)
		}
	}
	return filepath.Abs(path)
}

// fill writes the timeline into an empty file, and returns the number of its steps.
func fill(ctx context.Context, timeline *skerry.Timeline, sandboxID, path string) (int, error) {
	db, err := create(ctx, path)
	if err != nil {
		return 0, err
	}
	defer db.close()

	var count int
	var current uint64
	for step, err := range timeline.Steps(ctx) {
		if err != nil {
			return 0, err
		}
		patch, err := diffOf(ctx, timeline, step)
		if err != nil {
			return 0, fmt.Errorf("step %d: %w", step.Step, err)
		}
		if err := db.addStep(ctx, step, patch); err != nil {
			return 0, err
		}
		count++
		if step.OnBranch && !step.EndedAt.IsZero() {
			current = step.Step
		}
	}
	return count, db.finish(ctx, sandboxID, current)
}

func diffOf(ctx context.Context, timeline *skerry.Timeline, step api.TimelineStep) ([]byte, error) {
	if step.FileCount == 0 {
		return []byte{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for began := time.Now(); ; time.Sleep(throttledPause) {
		patch, err := timeline.Diff(ctx, step.Step)
		if skerry.StatusOf(err) != http.StatusTooManyRequests || time.Since(began) > maxThrottled {
			return patch, err
		}
	}
}
