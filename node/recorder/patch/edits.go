package patch

import (
	"errors"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	maxPathLength = 4096
	// maxHeldBytes allows for the paths beside the contents.
	maxHeldBytes = guestpb.MaxContentBytes + 16<<20
)

var (
	errMalformed = errors.New("the sandbox's daemon has sent a malformed list")
	omissions    = []string{
		"", api.OmittedBinary, api.OmittedTooLarge, api.OmittedDiffFull, api.OmittedNotKept, api.OmittedInGit,
	}
)

// Edits gathers what a guest sends for one step, and checks it. The zero value is empty.
type Edits struct {
	list        []*guestpb.Edit
	more, bytes int
}

// Add keeps the edits of a message.
func (e *Edits) Add(message *guestpb.CollectResponse) error {
	e.more = int(min(message.More, 1<<30))
	for _, edit := range message.Edits {
		e.bytes += len(edit.Path) + len(edit.Before.GetContents()) + len(edit.After.GetContents())
		if !isWellFormed(edit) || len(e.list) == guestpb.MaxEdits || e.bytes > maxHeldBytes {
			return errMalformed
		}
		e.list = append(e.list, edit)
	}
	return nil
}

func isWellFormed(edit *guestpb.Edit) bool {
	// Whoever applies the diff must not be led out of their directory.
	for name := range strings.SplitSeq(string(edit.Path), "/") {
		if name == "" || name == "." || name == ".." || strings.Contains(name, "\x00") {
			return false
		}
	}
	for _, v := range []*guestpb.Version{edit.Before, edit.After} {
		if len(v.GetContents()) > guestpb.MaxFileBytes || !slices.Contains(omissions, v.GetOmitted()) {
			return false
		}
		if v != nil {
			v.ProtoReflect().SetUnknown(nil) // they are not counted, so they are not held
		}
	}
	edit.ProtoReflect().SetUnknown(nil)
	hasBoth := edit.Before != nil && edit.After != nil
	hasEither := edit.Before != nil || edit.After != nil
	return len(edit.Path) <= maxPathLength && hasEither && (hasBoth || !edit.SameContents)
}

// pairRenames joins each removed file with an added one that has the same contents.
func pairRenames(edits []*guestpb.Edit) []*change {
	uses := map[string]int{}
	for _, edit := range edits {
		uses[string(edit.Path)]++
	}
	// A path that has changed its type has two edits, whose order a rename would upset.
	keysOf := func(c *change, v *guestpb.Version) []uint64 {
		if typeOf(v) != typeFile || uses[c.to] > 1 || guestpb.IsInGit(c.to) {
			return nil
		}
		if v.Size == 0 {
			return []uint64{v.Identity}
		}
		return []uint64{v.Identity, v.Checksum}
	}

	changes := make([]*change, len(edits))
	removed := map[uint64][]*change{}
	for i, edit := range edits {
		path := string(edit.Path)
		c := &change{from: path, to: path, before: edit.Before, after: edit.After, sameContents: edit.SameContents}
		changes[i] = c
		if c.after == nil {
			for _, key := range keysOf(c, c.before) {
				removed[key] = append(removed[key], c)
			}
		}
	}
	delete(removed, 0)
	taken := map[*change]bool{}
	for _, c := range changes {
		if c.before != nil {
			continue
		}
		for _, key := range keysOf(c, c.after) {
			removed[key] = c.takeSource(removed[key], taken)
		}
	}
	return slices.DeleteFunc(changes, func(c *change) bool { return taken[c] })
}

// takeSource makes an addition the rename of the first of some removals that fits, and returns those after it.
func (c *change) takeSource(removals []*change, taken map[*change]bool) []*change {
	for ; c.before == nil && len(removals) > 0; removals = removals[1:] {
		if source := removals[0]; !taken[source] && !differ(source.before, c.after) {
			taken[source] = true
			c.from = source.from
			c.before = source.before
			c.sameContents = true
		}
	}
	return removals
}

func differ(a, b *guestpb.Version) bool {
	return a.Checksum != 0 && b.Checksum != 0 && a.Checksum != b.Checksum
}
