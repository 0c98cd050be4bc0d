package portable

import (
	"context"
	"errors"
	"io"
	"net/http"
	"syscall"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/cells"
	"skerry.dev/skerry/node/isolate/files"
)

// serveImport gathers all of the snapshot beside the isolate's state, and then replaces that in one commit.
func (in Isolate) serveImport(ctx context.Context, w http.ResponseWriter, req *http.Request) error {
	contexts, err := in.Cells.BeginImport()
	if err != nil {
		return err
	}
	defer contexts.Close()
	draft := in.Files.NewDraft()
	defer draft.Discard()

	maxBytes := contexts.MaxBytes() + in.DiskBytes
	// Data that cannot be compressed grows by far less than the lines' share.
	r, err := newReader(http.MaxBytesReader(w, req.Body, maxBytes+2*maxLinesBytes), maxBytes)
	if err != nil {
		return err
	}
	if err := in.checkEngine(ctx, r); err != nil {
		return err
	}
	if err := readAll(r, contexts, draft); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(req.Context(), timeLimit) // the client's time does not count
	defer cancel()
	if err := contexts.Commit(ctx, draft.Commit); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (in Isolate) checkEngine(ctx context.Context, r *reader) error {
	first, _, err := r.next()
	if errors.Is(err, io.EOF) || err == nil && first.Type != typeEngine {
		return damaged("it does not name its engine")
	}
	if err != nil {
		return err
	}
	own, err := in.Cells.EngineVersion(ctx)
	if err == nil && first.Name != own {
		return cellapi.Refuse(http.StatusBadRequest, "the snapshot is of the engine %.100q, and this sandbox has %.100q; "+
			"resume it with the release that made it", first.Name, own)
	}
	return err
}

func readAll(r *reader, contexts *cells.Import, draft *files.Draft) error {
	for {
		next, content, err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case next.Type == typeContext:
			described := cellapi.Context{ID: next.ID, Language: next.Language, Cwd: next.Cwd}
			err = contexts.Add(cells.Whole{Context: described, Count: next.Count, Size: next.Size}, content)
		case next.Type == typeFile, next.Type == typeDirectory:
			err = addFile(draft, next, content)
		default:
			err = damaged("a record has the type %.100q", next.Type)
		}
		if r.failure != nil {
			return r.failure
		}
		if err != nil {
			return err
		}
	}
}

func addFile(draft *files.Draft, r record, content io.Reader) error {
	entry := files.Entry{Path: r.Path, IsDir: r.Type == typeDirectory, Size: r.Size}
	if r.ModifiedMs > 0 {
		entry.Modified = time.UnixMilli(r.ModifiedMs)
	}
	err := draft.Add(entry, content)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, files.ErrNoMemory):
		return cellapi.Refuse(http.StatusTooManyRequests, "nothing has changed: %v", err)
	case errors.Is(err, syscall.ENOSPC):
		return cellapi.Refuse(http.StatusRequestEntityTooLarge, "the snapshot does not fit: %v", err)
	}
	return cellapi.Refuse(http.StatusBadRequest, "the snapshot cannot be imported: %v", err)
}
