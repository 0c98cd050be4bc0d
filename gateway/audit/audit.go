// Package audit keeps a gateway's log of who did what, as JSON lines.
package audit

import (
	"bufio"
	"encoding/json"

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
	file := &lumberjack.Logger{Filename: filepath.Join(dir, "audit.jsonl"), MaxSize: fileMB, MaxBackups: oldFiles}
	_, err := file.Write(nil)
	return &Log{dir: dir, file: file}, err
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
		err := eachEvent(filepath.Join(l.dir, entry.Name()), func(event api.AuditEvent) {
			if tenant == "" || event.Tenant == tenant {
				events = append(events[max(0, len(events)+1-limit):], event)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return events, nil
}

func eachEvent(path string, take func(api.AuditEvent)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	for lines.Scan() {
		var event api.AuditEvent
		err := json.Unmarshal(lines.Bytes(), &event)
		if event.Format > api.AuditFormat {
			return fmt.Errorf("a line of %s: %w", path, stored.CheckFormat(uint32(event.Format), api.AuditFormat))
		}
		if err == nil { // a full disk may have cut a line short
			take(event)
		}
	}
	return lines.Err()
}
