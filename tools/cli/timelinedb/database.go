package timelinedb

import (
	"context"
	"database/sql"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	_ "modernc.org/sqlite" // the driver

	"skerry.dev/skerry/proto/api"
)

// formatVersion is the file's user_version. It rises when a column goes or changes its meaning.
const formatVersion = 1

// applicationID marks the file as ours. It is "SKTL".
const applicationID = 0x534b544c

//go:embed schema.sql
var schema string

// A database is a file that is being written, in one transaction.
type database struct {
	db *sql.DB
	tx *sql.Tx
}

// create needs no journal, since a file that is not finished is thrown away.
func create(ctx context.Context, path string) (*database, error) {
	name := url.URL{Path: filepath.ToSlash(path)}
	db, err := sql.Open("sqlite", "file:"+name.EscapedPath()+"?_pragma=journal_mode(off)&_pragma=synchronous(off)")
	if err != nil {
		return nil, err
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	d := &database{db: db, tx: tx}
	header := fmt.Sprintf("PRAGMA application_id = %d; PRAGMA user_version = %d;\n", applicationID, formatVersion)
	if _, err := tx.ExecContext(ctx, header+schema); err != nil {
		d.close()
		return nil, fmt.Errorf("making the tables: %w", err)
	}
	return d, nil
}

// close does nothing after finish.
func (d *database) close() {
	_ = d.tx.Rollback()
	_ = d.db.Close()
}

// A row has values by their columns' names.
type row map[string]any

func (d *database) insert(ctx context.Context, table string, r row) error {
	columns := slices.Sorted(maps.Keys(r))
	values := make([]any, len(columns))
	for i, column := range columns {
		values[i] = r[column]
	}
	marks := strings.Repeat(", ?", len(columns)-1)
	statement := fmt.Sprintf("INSERT INTO %s (%s) VALUES (?%s)", table, strings.Join(columns, ", "), marks)
	if _, err := d.tx.ExecContext(ctx, statement, values...); err != nil {
		return fmt.Errorf("writing the table %s: %w", table, err)
	}
	return nil
}

func (d *database) addStep(ctx context.Context, step api.TimelineStep, patch []byte) error {
	if err := d.insert(ctx, "steps", stepRow(step)); err != nil {
		return err
	}
	for _, file := range step.Files {
		if err := d.insert(ctx, "files", fileRow(step.Step, file)); err != nil {
			return err
		}
	}
	for _, contact := range step.Connections {
		if err := d.insert(ctx, "connections", connectionRow(step.Step, contact)); err != nil {
			return err
		}
	}
	switch {
	case len(patch) == 0:
		return nil
	case utf8.Valid(patch):
		return d.insert(ctx, "diffs", row{"step": step.Step, "patch": string(patch)})
	default: // readers fail on TEXT that is not UTF-8
		return d.insert(ctx, "diffs", row{"step": step.Step, "patch": patch})
	}
}

func (d *database) finish(ctx context.Context, sandboxID string, current uint64) error {
	about := row{"sandbox_id": sandboxID, "current_step": current, "exported_at": timeText(time.Now())}
	if err := d.insert(ctx, "timeline", about); err != nil {
		return err
	}
	return errors.Join(d.tx.Commit(), d.db.Close())
}

func stepRow(s api.TimelineStep) row {
	return row{
		"step":            s.Step,
		"parent":          s.Parent,
		"kind":            s.Kind,
		"status":          s.Status,
		"started_at":      timeText(s.StartedAt),
		"ended_at":        timeOrNull(s.EndedAt),
		"input":           s.Input,
		"language":        orNull(s.Language),
		"context":         orNull(s.Context),
		"user":            orNull(s.User),
		"cwd":             orNull(s.Cwd),
		"variables":       list(s.Variables),
		"pid":             orNull(s.PID),
		"started_in":      orNull(s.StartedIn),
		"stdout":          s.Stdout,
		"stderr":          s.Stderr,
		"results":         list(s.Results),
		"error":           orNull(s.Error),
		"exit_code":       s.ExitCode,
		"file_count":      s.FileCount,
		"files_error":     orNull(s.FilesError),
		"overlaps":        list(s.Overlaps),
		"running":         list(s.Running),
		"truncated":       list(s.Truncated),
		"checkpoint":      s.Checkpoint,
		"checkpoint_note": orNull(s.CheckpointNote),
		"on_branch":       s.OnBranch,
	}
}

func fileRow(step uint64, f api.StepFile) row {
	return row{
		"step":      step,
		"path":      f.Path,
		"change":    f.Change,
		"type":      f.Type,
		"from_path": orNull(f.From),
		"size":      f.Size,
		"mode":      f.Mode,
		"omitted":   orNull(f.Omitted),
	}
}

func connectionRow(step uint64, c api.Contact) row {
	return row{
		"step":     step,
		"protocol": c.Protocol,
		"name":     orNull(c.Name),
		"address":  orNull(c.Address),
		"port":     orNull(c.Port),
		"allowed":  c.Allowed,
		"rule":     c.Rule,
		"problem":  orNull(c.Problem),
		"count":    c.Count,
		"first_at": timeText(c.First),
		"last_at":  timeText(c.Last),
	}
}

func orNull[T comparable](value T) any {
	if value == *new(T) {
		return nil
	}
	return value
}

// timeText sorts by time, and SQLite's date functions read it.
func timeText(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func timeOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return timeText(t)
}

func list[T string | uint64](items []T) string {
	text, _ := json.Marshal(append([]T{}, items...)) // text and numbers cannot fail
	return string(text)
}
