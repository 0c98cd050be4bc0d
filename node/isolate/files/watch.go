package files

import (
	"path"
	"strings"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const (
	created = filesystempb.EventType_EVENT_TYPE_CREATE
	written = filesystempb.EventType_EVENT_TYPE_WRITE
	removed = filesystempb.EventType_EVENT_TYPE_REMOVE
	renamed = filesystempb.EventType_EVENT_TYPE_RENAME
)

// An event has the new version of a path, or the last if that has gone.
type event struct {
	kind    filesystempb.EventType
	version *version
}

type watch struct {
	dir   string
	req   *filesystempb.WatchRequest
	queue *fileapi.Queue
}

// Watch implements fileapi.View.
func (w view) Watch(dir string, req *filesystempb.WatchRequest, queue *fileapi.Queue) (stop func(), _ error) {
	f := w.files
	added := &watch{dir, req, queue}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.watches == nil {
		f.watches = map[*watch]bool{}
	}
	f.watches[added] = true
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.watches, added)
	}, nil
}

// notify needs mu.
func (f *FS) notify(events []event) {
	for w := range f.watches {
		for _, e := range events {
			if !w.report(e) {
				delete(f.watches, w)
				break
			}
		}
	}
}

// report returns false once the watch has failed.
func (w *watch) report(e event) bool {
	name := pathOf(e.version)
	isCovered := name == w.dir || path.Dir(name) == w.dir || w.req.GetRecursive() && isWithin(name, w.dir)
	if !isCovered {
		return true
	}
	relative := path.Join(".", strings.TrimPrefix(name, w.dir))
	reported := &filesystempb.Event{Name: fileapi.ToText(relative), Type: e.kind}
	if w.req.GetIncludeEntry() && (e.kind == created || e.kind == written) {
		reported.Entry = describe(e.version)
	}
	return w.queue.Add(reported)
}
