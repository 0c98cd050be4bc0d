// Package patch turns the edits that a guest has reported into a step's list of files and its diff.
package patch

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/timelinepb"
)

const (
	// MaxBytes bounds a diff.
	MaxBytes = 4 << 20
	// maxNoteBytes of that are for the lines that say what it lacks.
	maxNoteBytes = 64 << 10

	// These bound a list of files.
	maxFiles     = 1000
	maxPathBytes = 128 << 10
)

// A Patch describes the edits of one step.
type Patch struct {
	// Files are by path. Count includes those that there was no room for.
	Files []*timelinepb.File
	Count int
	// Text is empty if no file has changed. IsCut says that it has had no room for all.
	Text  []byte
	IsCut bool
}

// A change is an edit, or the two that make a rename.
type change struct {
	from, to      string // the same, unless it is a rename
	before, after *guestpb.Version
	sameContents  bool

	omitted string
	text    []byte
}

// New gives the room that there is to the edits that come first.
func New(edits *Edits, masker *mask.Masker) Patch {
	changes := pairRenames(edits.list)
	p := Patch{Count: len(changes) + edits.more, IsCut: edits.more > 0}
	room, pathRoom := MaxBytes-maxNoteBytes, maxPathBytes
	for _, c := range changes {
		c.mask(masker)
		c.format(room)
		room -= len(c.text)
		p.IsCut = p.IsCut || c.omitted == api.OmittedDiffFull
		if pathRoom -= len(c.from) + len(c.to); pathRoom >= 0 && len(p.Files) < maxFiles {
			p.Files = append(p.Files, c.file())
		}
	}
	slices.SortStableFunc(p.Files, func(a, b *timelinepb.File) int { return cmp.Compare(a.Path, b.Path) })
	slices.SortStableFunc(changes, func(a, b *change) int { return cmp.Compare(a.to, b.to) })
	p.Text = notes(changes, edits.more)
	for _, c := range changes {
		p.Text = append(p.Text, c.text...)
	}
	return p
}

// mask comes before the diff, whose hunks could end inside a secret.
func (c *change) mask(masker *mask.Masker) {
	c.from = string(masker.Bytes([]byte(c.from), mask.Cuts{}))
	c.to = string(masker.Bytes([]byte(c.to), mask.Cuts{}))
	for _, v := range []*guestpb.Version{c.before, c.after} {
		if len(v.GetContents()) > 0 && !c.sameContents {
			v.Contents = masker.Bytes(v.Contents, mask.Cuts{})
		}
	}
}

func (c *change) file() *timelinepb.File {
	v := cmp.Or(c.after, c.before)
	f := &timelinepb.File{
		Path: "/" + strings.ToValidUTF8(c.to, "\uFFFD"), Change: api.Changed, Type: typeOf(v),
		Size: v.Size, Mode: v.Mode & permissionBits, Omitted: c.omitted,
	}
	switch {
	case c.before == nil:
		f.Change = api.Added
	case c.after == nil:
		f.Change = api.Removed
	case c.from != c.to:
		f.Change = api.Renamed
		f.From = "/" + strings.ToValidUTF8(c.from, "\uFFFD")
	}
	return f
}

var explanations = map[string]string{
	api.OmittedTooLarge: fmt.Sprintf("a file over %d MiB is not shown", guestpb.MaxFileBytes>>20),
	api.OmittedNotKept:  "the earlier contents were not kept",
}

// notes says what a diff lacks. It goes first, where git and patch pass over it.
func notes(changes []*change, unlisted int) []byte {
	var text bytes.Buffer
	inGit := 0
	for _, c := range changes {
		from, to := c.names()
		switch {
		case c.omitted == "":
		case c.omitted == api.OmittedInGit:
			inGit++
		case c.omitted == api.OmittedDiffFull || text.Len()+len(from)+len(to) > maxNoteBytes-1<<10:
			unlisted++
		case c.omitted == api.OmittedBinary:
			fmt.Fprintf(&text, "Binary files %s and %s differ\n", from, to)
		default:
			fmt.Fprintf(&text, "Files %s and %s differ: %s\n", from, to, explanations[c.omitted])
		}
	}
	if inGit > 0 {
		fmt.Fprintf(&text, "Changed files in .git directories, which are not shown: %d\n", inGit)
	}
	if unlisted > 0 {
		fmt.Fprintf(&text, "Changed files that this diff has no room for, so it is truncated: %d\n", unlisted)
	}
	return text.Bytes()
}
