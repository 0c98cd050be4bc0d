// Package audit keeps a gateway's log of who did what, as JSON lines.
package audit

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"gopkg.in/natefinch/lumberjack.v2"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/stored"
)

const (
	fileMB   = 32
	oldFiles = 30
	// readFiles is how far back Read looks.
	readFiles = 2
)

// A Log is safe for concurrent use.
type Log struct {
	dir     string
	file    *lumberjack.Logger
	reading sync.Mutex
}

// Open fails if the log cannot be written.
func Open(dir string) (*Log, error) {
	l := &Log{dir: dir, file: &lumberjack.Logger{Filename: filepath.Join(dir, "audit.jsonl"), MaxSize: fileMB, MaxBackups: oldFiles}}
	_, err := l.file.Write(nil)
	return l, err
}

// Close closes the file.
func (l *Log) Close() error { return l.file.Close() }

// Write hands a line to the kernel, so that it outlasts this process.
func (l *Log) Write(event api.AuditEvent) error {
	event.Format = api.AuditFormat
	line, err := json.Marshal(event)
	if err == nil {
		_, err = l.file.Write(append(line, '\n'))
	}
	return err
}

// Read returns the latest events of a tenant, or for "" of all, oldest first.
func (l *Log) Read(tenant string, limit int) ([]api.AuditEvent, error) {
	l.reading.Lock()
	defer l.reading.Unlock()
	entries, err := os.ReadDir(l.dir) // old files have a time in their names, and sort before the current one
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e os.DirEntry) bool { return !strings.HasSuffix(e.Name(), ".jsonl") })
	events := []api.AuditEvent{}
	for _, entry := range entries[max(0, len(entries)-readFiles):] {
		f, err := os.Open(filepath.Join(l.dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		lines := bufio.NewScanner(f)
		for lines.Scan() {
			var event api.AuditEvent
			err := json.Unmarshal(lines.Bytes(), &event) // a full disk may have cut a line short
			if event.Format > api.AuditFormat {
				return nil, errors.Join(fmt.Errorf("a line of %s: %w", f.Name(), stored.CheckFormat(uint32(event.Format), api.AuditFormat)), f.Close())
			}
			if err == nil && (tenant == "" || event.Tenant == tenant) {
				events = append(events[max(0, len(events)+1-limit):], event)
			}
		}
		if err := errors.Join(lines.Err(), f.Close()); err != nil {
			return nil, err
		}
	}
	return events, nil
}
