package files

import (
	"bytes"
	"cmp"
	"context"
	"hash/maphash"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/isolatefilespb"
)

// batchBytes of paths and contents make one message.
const batchBytes = 128 << 10

// recording implements guestpb.RecordingHandler. Its calls about commands are never made, since an
// isolate starts none.
type recording struct {
	guestpb.UnimplementedRecordingHandler
	find func(context.Context) *FS
}

func (r recording) Begin(ctx context.Context, req *guestpb.BeginRequest) (*guestpb.BeginResponse, error) {
	f := r.find(ctx)
	f.mu.Lock()
	defer f.mu.Unlock()
	secrets, err := f.readSecrets()
	if err != nil {
		return nil, err
	}
	err = f.changeHead(func(head *isolatefilespb.Head) {
		if head.Collected == nil || req.GetIsStepZero() {
			head.Collected = endPeriod(head, "")
		}
	})
	return &guestpb.BeginResponse{Secrets: secrets.Values, TokenDigests: secrets.TokenDigests}, err
}

func (r recording) Remember(ctx context.Context, req *guestpb.RememberRequest) (*guestpb.RememberResponse, error) {
	return &guestpb.RememberResponse{}, r.find(ctx).remember(req.GetSecrets(), func(s *isolatefilespb.Secrets) {
		s.TokenDigests = req.GetTokenDigests()
	})
}

func (r recording) Collect(
	ctx context.Context, req *guestpb.CollectRequest, stream *connect.ServerStream[guestpb.CollectResponse],
) error {
	f := r.find(ctx)
	if len(req.GetSecrets()) > 0 {
		if err := f.remember(req.GetSecrets(), func(*isolatefilespb.Secrets) {}); err != nil {
			return err
		}
	}
	var messages []*guestpb.CollectResponse
	err := f.withTree(func() (err error) {
		if err = ctx.Err(); err == nil { // or the changes are left to the next step
			messages, err = f.collect()
		}
		return err
	})
	for _, message := range messages {
		if err == nil {
			err = stream.Send(message)
		}
	}
	return err
}

// readSecrets needs mu.
func (f *FS) readSecrets() (*isolatefilespb.Secrets, error) {
	secrets := &isolatefilespb.Secrets{Format: Format}
	return secrets, f.read(secretsKey, secrets)
}

// remember stores more secrets, with whatever else change does.
func (f *FS) remember(values []string, change func(*isolatefilespb.Secrets)) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	secrets, err := f.readSecrets()
	if err != nil {
		return err
	}
	secrets.Values = guestpb.LatestSecrets(slices.Concat(secrets.Values, values))
	change(secrets)
	return f.write(put(secretsKey, secrets))
}

// collect returns what has changed since it was last called, within the bounds of guestpb. It needs mu.
func (f *FS) collect() (messages []*guestpb.CollectResponse, _ error) {
	var pairs []pair
	if f.head.Collected != nil {
		pairs = f.tree.since(f.head.Collected)
	}
	c := &collector{files: f, seed: maphash.MakeSeed(), room: guestpb.MaxContentBytes}
	size := batchBytes
	for _, p := range pairs[:min(len(pairs), guestpb.MaxEdits)] {
		edit := c.editOf(p)
		if edit == nil {
			continue
		}
		if size >= batchBytes {
			messages = append(messages, &guestpb.CollectResponse{})
			size = 0
		}
		last := messages[len(messages)-1]
		last.Edits = append(last.Edits, edit)
		size += len(edit.Path) + len(edit.Before.GetContents()) + len(edit.After.GetContents())
	}
	if more := len(pairs) - guestpb.MaxEdits; more > 0 {
		messages = append(messages, &guestpb.CollectResponse{More: uint32(more)})
	}
	return messages, f.changeHead(func(head *isolatefilespb.Head) { head.Collected = endPeriod(head, "") })
}

// A collector makes the edits of one step.
type collector struct {
	files *FS
	seed  maphash.Seed
	room  int64 // for contents
}

// editOf returns nil for a file that has been written with the contents that it had.
func (c *collector) editOf(p pair) *guestpb.Edit {
	edit := &guestpb.Edit{Path: p.either().Path[1:], Before: c.describe(p.before), After: c.describe(p.after)}
	before, after := edit.Before, edit.After
	omitted := cmp.Or(after.GetOmitted(), before.GetOmitted())
	if before != nil && after != nil {
		wereRead := before.Checksum != 0 && after.Checksum != 0
		if before.Identity == after.Identity || wereRead && bytes.Equal(before.Contents, after.Contents) {
			return nil
		}
	}
	size := int64(len(before.GetContents()) + len(after.GetContents()))
	if omitted == "" && size > c.room {
		omitted = api.OmittedDiffFull
	}
	if omitted == "" {
		c.room -= size
		return edit
	}
	for _, v := range []*guestpb.Version{before, after} {
		if v != nil {
			v.Contents = nil
			v.Omitted = omitted
		}
	}
	return edit
}

// describe gives the contents that it can read, even if they are to be omitted.
func (c *collector) describe(v *version) *guestpb.Version {
	switch {
	case v == nil:
		return nil
	case v.IsDir:
		return &guestpb.Version{Mode: unix.S_IFDIR | uint32(modeOf(v).Perm())}
	}
	described := &guestpb.Version{
		Mode: unix.S_IFREG | uint32(modeOf(v).Perm()), Size: v.Size, Omitted: whyUnread(v),
		Identity: maphash.Comparable(c.seed, [2]uint64{v.Contents, uint64(v.Size)}),
	}
	if described.Omitted != "" {
		return described
	}
	if v.Size > c.room {
		described.Omitted = api.OmittedDiffFull
		return described
	}
	text, err := c.files.readAll(v)
	if err != nil {
		described.Omitted = api.OmittedNotKept
		return described
	}
	described.Contents = text
	described.Checksum = maphash.Bytes(c.seed, text) | 1
	if bytes.IndexByte(text, 0) >= 0 {
		described.Omitted = api.OmittedBinary
	}
	return described
}

// whyUnread returns "" for a file whose contents a diff can have, if they are text.
func whyUnread(v *version) string {
	switch {
	case guestpb.IsInGit(pathOf(v)):
		return api.OmittedInGit
	case v.Size > guestpb.MaxFileBytes:
		return api.OmittedTooLarge
	}
	return ""
}
