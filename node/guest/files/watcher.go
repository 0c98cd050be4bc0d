package files

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"connectrpc.com/connect"
	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/fileapi"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/proto/e2b/filesystempb"
)

const maxWatchedDirs = 20_000

// A watcher queues the changes in a directory.
type watcher struct {
	root      string // as the client knows it
	realRoot  string // as the kernel does, with no symbolic links
	recursive bool
	accounts  *account.Database // nil unless events carry entries
	notify    *fsnotify.Watcher
	queue     *fileapi.Queue

	// Only run touches these, once it has started.
	dirs    map[string]bool
	landing string // an upload's temporary file that has just been renamed
	isFull  bool   // the queue takes no more
}

// Watch implements fileapi.View.
func (v *view) Watch(dir string, req *filesystempb.WatchRequest, queue *fileapi.Queue) (func(), error) {
	if !req.GetAllowNetworkMounts() && onNetworkMount(dir) {
		return nil, fileapi.Invalid(
			"%q is on a network mount, where changes may go unseen; allow network mounts to watch it anyway", dir)
	}
	w := &watcher{root: dir, recursive: req.GetRecursive(), queue: queue}
	if req.GetIncludeEntry() {
		w.accounts = v.accounts
	}
	return w.close, w.start()
}

func onNetworkMount(path string) bool {
	var stat unix.Statfs_t
	if unix.Statfs(path, &stat) != nil {
		return false
	}
	switch stat.Type {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.FUSE_SUPER_MAGIC:
		return true
	}
	return false
}

// start begins to watch. The caller must call close, unless there is an error.
func (w *watcher) start() (err error) {
	if w.realRoot, err = filepath.EvalSymlinks(w.root); err != nil {
		return err
	}
	if w.notify, err = fsnotify.NewWatcher(); err != nil {
		return err
	}
	w.dirs = make(map[string]bool)
	if w.recursive {
		err = w.addTree(w.realRoot, func(string, fsnotify.Op) {})
	} else {
		err = w.notify.Add(w.realRoot)
	}
	if err != nil {
		w.close()
		return err
	}
	go w.run()
	return nil
}

func (w *watcher) close() { w.notify.Close() }

func (w *watcher) run() {
	for {
		var err error
		select {
		case event, open := <-w.notify.Events:
			if !open {
				return
			}
			err = w.handle(event)
		case err = <-w.notify.Errors:
		}
		if errors.Is(err, fsnotify.ErrEventOverflow) {
			err = fileapi.ErrOverflow
		}
		if err != nil {
			w.queue.Fail(err)
		}
		if err != nil || w.isFull {
			w.close()
			return
		}
	}
}

var eventTypes = []struct {
	op   fsnotify.Op
	kind filesystempb.EventType
}{
	{fsnotify.Create, filesystempb.EventType_EVENT_TYPE_CREATE},
	{fsnotify.Write, filesystempb.EventType_EVENT_TYPE_WRITE},
	{fsnotify.Chmod, filesystempb.EventType_EVENT_TYPE_CHMOD},
	{fsnotify.Rename, filesystempb.EventType_EVENT_TYPE_RENAME},
	{fsnotify.Remove, filesystempb.EventType_EVENT_TYPE_REMOVE},
}

func (w *watcher) handle(event fsnotify.Event) error {
	// An upload is reported as the write that the client asked for, not as the
	// temporary file and the rename that carry it out.
	if isTemp(event.Name) {
		if event.Has(fsnotify.Rename) {
			w.landing = event.Name
		}
		return nil
	}
	if event.Has(fsnotify.Create) && w.landing != "" && filepath.Dir(w.landing) == filepath.Dir(event.Name) {
		event.Op = fsnotify.Write
		if strings.HasPrefix(filepath.Base(w.landing), tempNewPrefix) {
			event.Op |= fsnotify.Create
		}
		w.landing = ""
	}

	w.report(event.Name, event.Op)
	switch {
	case !w.recursive:
	case event.Has(fsnotify.Create):
		// What was put in a new directory before its watch began raised no event.
		return w.addTree(event.Name, w.report)
	case event.Has(fsnotify.Rename | fsnotify.Remove):
		w.removeTree(event.Name)
	}
	return nil
}

func isTemp(path string) bool { return strings.HasPrefix(filepath.Base(path), tempPrefix) }

func (w *watcher) report(path string, op fsnotify.Op) {
	name, _ := filepath.Rel(w.realRoot, path)
	var entry *filesystempb.Entry
	if w.accounts != nil && !op.Has(fsnotify.Rename|fsnotify.Remove) {
		entry, _ = describe(filepath.Join(w.root, name), w.accounts.Names())
	}
	for _, t := range eventTypes {
		if op.Has(t.op) {
			w.isFull = !w.queue.Add(&filesystempb.Event{Name: fileapi.ToText(name), Type: t.kind, Entry: entry})
		}
	}
}

// addTree watches the directories from top down, and tells found how each
// path below top came to be.
func (w *watcher) addTree(top string, found func(string, fsnotify.Op)) error {
	return filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != top && !isTemp(path) {
			op := fsnotify.Create
			if entry.Type().IsRegular() {
				op |= fsnotify.Write
			}
			found(path, op)
		}
		if err == nil && entry.IsDir() {
			w.dirs[path] = true
			if len(w.dirs) > maxWatchedDirs {
				return fileapi.Invalid("a watch covers at most %d directories; watch a smaller tree", maxWatchedDirs)
			}
			err = w.notify.Add(path)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // removed meanwhile
			message := fileapi.ToText(fmt.Sprintf("watching %s: %v", path, err))
			return connect.NewError(connect.CodeInternal, errors.New(message))
		}
		return nil
	})
}

// removeTree drops the watches from top down, which would otherwise follow a
// renamed directory and report its old name.
func (w *watcher) removeTree(top string) {
	if !w.dirs[top] {
		return
	}
	below := top + "/"
	for dir := range w.dirs {
		if dir == top || strings.HasPrefix(dir, below) {
			delete(w.dirs, dir)
			_ = w.notify.Remove(dir) // the kernel has done so if it was deleted
		}
	}
}
