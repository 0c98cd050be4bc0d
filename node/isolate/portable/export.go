package portable

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"unicode/utf8"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/state"
)

// scratchDir is where an export works, in the isolate's folder.
const scratchDir = "export"

// RemoveScratch removes what an export has left in an isolate's folder, if its agent was killed.
func RemoveScratch(dir string) error { return os.RemoveAll(filepath.Join(dir, scratchDir)) }

// serveExport writes the snapshot to the disk first. So a failure has a status, and a slow client holds no worker.
func (in Isolate) serveExport(ctx context.Context, w http.ResponseWriter, _ *http.Request) error {
	select {
	case in.Exporting <- struct{}{}:
		defer func() { <-in.Exporting }()
	case <-ctx.Done():
		return cellapi.Refuse(http.StatusConflict, "another export of this sandbox is still under way; try again")
	}
	if free, err := diskspace.Available(in.Dir); err == nil && free < in.Cells.Config().State.DiskBytes() {
		return cellapi.Refuse(http.StatusInsufficientStorage,
			"%v, and an export is written there first; have the operator add space", diskspace.ErrFull)
	}
	scratch := filepath.Join(in.Dir, scratchDir)
	if err := errors.Join(RemoveScratch(in.Dir), os.Mkdir(scratch, 0o700)); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	spool, err := os.Create(filepath.Join(scratch, "portable"))
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := in.export(ctx, scratch, spool); err != nil {
		return err
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	if _, err := io.Copy(timedWriter{w, newTransfer(w)}, io.NewSectionReader(spool, 0, size)); err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

// export works on a copy of the state, so the isolate runs on meanwhile.
func (in Isolate) export(ctx context.Context, scratch string, to io.Writer) error {
	engine, err := in.Cells.EngineVersion(ctx)
	if err != nil {
		return err
	}
	cfg := in.Cells.Config()
	saved, restored := filepath.Join(scratch, "saved"), filepath.Join(scratch, "restored")
	if err := errors.Join(os.Mkdir(saved, 0o700), os.Mkdir(restored, 0o700)); err != nil {
		return err
	}
	if err := in.Cells.Hold(ctx, func() error { return cfg.State.Save(saved) }); err != nil {
		return err
	}
	cfg.State, err = state.Restore(saved, restored)
	if err != nil {
		return err
	}
	defer cfg.State.Close()

	buffered := bufio.NewWriterSize(to, 128<<10)
	w, err := newWriter(buffered, engine)
	if err != nil {
		return err
	}
	if err := cells.Export(ctx, cfg, w.addContext); err != nil {
		return err
	}
	copied := files.New(cfg.State, in.DiskBytes)
	defer copied.Unload()
	if err := copied.Walk(w.addFile); err != nil {
		return err
	}
	return errors.Join(w.Close(), buffered.Flush())
}

func (w writer) addContext(whole cells.Whole, memory io.Reader) error {
	return w.add(record{
		Type: typeContext, ID: whole.ID, Language: whole.Language, Cwd: whole.Cwd, Count: whole.Count, Size: whole.Size,
	}, memory)
}

func (w writer) addFile(entry files.Entry, content io.Reader) error {
	if !utf8.ValidString(entry.Path) {
		return cellapi.Refuse(http.StatusConflict, "the path %.200q is not UTF-8, which a browser needs; rename it",
			entry.Path)
	}
	r := record{Type: typeFile, Path: entry.Path, ModifiedMs: entry.Modified.UnixMilli(), Size: entry.Size}
	if entry.IsDir {
		r.Type = typeDirectory
	}
	return w.add(r, content)
}
