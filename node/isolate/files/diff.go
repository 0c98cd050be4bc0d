package files

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatefilespb"
)

const (
	// maxChanges bounds a reply, as in a guest.
	maxChanges = 50_000
	// unlisted is on another file system in a machine, which no diff has. MCP's sessions leave marks there.
	unlisted = "/dev"
)

// A pair is a path that is not as it was. It lacks before if it was added, and after if it was removed.
type pair struct{ before, after *version }

func (p pair) either() *version { return cmp.Or(p.after, p.before) }

// since returns the changes after a mark, by path. One whose type has changed is removed, and then added.
func (t *tree) since(mark *isolatefilespb.Mark) (pairs []pair) {
	then := map[string]*version{}
	for _, v := range t.ended {
		if wasThere(v, mark) {
			then[pathOf(v)] = v
		}
	}
	var begun []pair
	for name, v := range t.live {
		switch before := then[name]; {
		case wasThere(v, mark):
		case before == nil || before.IsDir != v.IsDir:
			begun = append(begun, pair{after: v})
		case v.IsDir:
			delete(then, name)
		default:
			delete(then, name)
			begun = append(begun, pair{before, v})
		}
	}
	for _, v := range then {
		pairs = append(pairs, pair{before: v})
	}
	pairs = append(pairs, begun...)
	pairs = slices.DeleteFunc(pairs, func(p pair) bool { return isWithin(pathOf(p.either()), unlisted) })
	slices.SortStableFunc(pairs, func(a, b pair) int { return comparePaths(a.either().Path, b.either().Path) })
	return pairs
}

// serveDiff serves guestpb.DiffPath.
func (f *FS) serveDiff(w http.ResponseWriter, r *http.Request) {
	var diff api.Diff
	err := f.withTree(func() (err error) {
		diff, err = f.diff(r.FormValue("since"), path.Join("/", r.FormValue("path")))
		return err
	})
	if err != nil {
		api.Errorf(http.StatusConflict, "the files cannot be compared: %v", err).Write(w)
		return
	}
	for _, change := range diff.Changes {
		if err := bookingIn(r.Context()).Add(entryOverhead + 2*len(change.Path)); err != nil {
			api.Errorf(http.StatusTooManyRequests, "%v", err).Write(w)
			return
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(diff) // fails only if the client has left
}

func (f *FS) diff(since, under string) (api.Diff, error) {
	diff := api.Diff{Changes: []api.Change{}}
	mark := findMark(f.head, since)
	switch {
	case mark != nil:
	case since == "":
		return diff, errors.New("the snapshot that the sandbox started from does not say which files it had")
	case since == api.SinceFork:
		return diff, errors.New("the sandbox has been part of no fork")
	default:
		return diff, fmt.Errorf("that snapshot is not one of the last %d in the sandbox's own past, "+
			"or too many files have changed since", maxMarks)
	}
	for _, p := range f.tree.since(mark) {
		change := api.Change{Path: pathOf(p.either()), Change: api.Changed, Type: "file"}
		switch {
		case !isWithin(change.Path, under):
			continue
		case len(diff.Changes) == maxChanges:
			diff.Truncated = true
			return diff, nil
		case p.before == nil:
			change.Change = api.Added
		case p.after == nil:
			change.Change = api.Removed
		}
		if p.either().IsDir {
			change.Type = "directory"
		}
		diff.Changes = append(diff.Changes, change)
	}
	return diff, nil
}
