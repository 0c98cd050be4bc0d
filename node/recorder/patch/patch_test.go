package patch

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// That git and patch reproduce the files from a diff is tested with the guest's side, in node/guest/edits.

func file(text string) *guestpb.Version {
	return &guestpb.Version{Mode: unix.S_IFREG | 0o644, Size: int64(len(text)), Contents: []byte(text)}
}

func patchOf(t *testing.T, secret string, list ...*guestpb.Edit) Patch {
	var edits Edits
	if err := edits.Add(&guestpb.CollectResponse{Edits: list}); err != nil {
		t.Fatal(err)
	}
	var secrets mask.Set
	secrets.Add(secret)
	return New(&edits, secrets.Masker())
}

func TestSecretsAreInNoNameAndNoHunk(t *testing.T) {
	p := patchOf(t, "hunter2",
		&guestpb.Edit{Path: []byte("hunter2/a"), Before: file("hunter2\n"), After: file("hunter2\nhunter2!\n")},
		&guestpb.Edit{Path: []byte("hunter2/b"), After: &guestpb.Version{Mode: unix.S_IFREG, Omitted: api.OmittedBinary}})
	const want = `Binary files /dev/null and b/[redacted]/b differ
diff --git a/[redacted]/a b/[redacted]/a
--- a/[redacted]/a
+++ b/[redacted]/a
@@ -1,1 +1,2 @@
 [redacted]
+[redacted]!
`
	if string(p.Text) != want || p.Files[0].Path != "/[redacted]/a" {
		t.Errorf("got %v and\n%s", p.Files, p.Text)
	}
}

func TestBoundsLeaveOutWholeFilesAndSaySo(t *testing.T) {
	var list []*guestpb.Edit
	for i := range maxFiles + 1 {
		text := "small\n"
		if i < 5 {
			text = strings.Repeat(strings.Repeat("x", 999)+"\n", 1000)
		}
		list = append(list, &guestpb.Edit{Path: fmt.Appendf(nil, "%04d", i), After: file(text)})
	}
	p := patchOf(t, "", list...)
	if len(p.Text) > MaxBytes || !p.IsCut || p.Count != maxFiles+1 || len(p.Files) != maxFiles {
		t.Errorf("%d bytes, cut %v, %d of %d files", len(p.Text), p.IsCut, len(p.Files), p.Count)
	}
	note, _, _ := bytes.Cut(p.Text, []byte("\n"))
	if p.Files[4].Omitted != api.OmittedDiffFull || p.Files[5].Omitted != "" || !bytes.HasSuffix(note, []byte(": 1")) {
		t.Errorf("got %v, %v and the note %q", p.Files[4], p.Files[5], note)
	}
}

func TestMalformedEditsAreRefused(t *testing.T) {
	for _, edit := range []*guestpb.Edit{
		{Path: []byte("../a"), After: file("")},
		{Path: []byte("/a"), After: file("")},
		{Path: []byte("a")},
		{Path: []byte("a"), After: file(""), SameContents: true},
		{Path: []byte("a"), After: &guestpb.Version{Omitted: "<b>"}},
		{Path: []byte("a"), After: file(strings.Repeat("x", guestpb.MaxFileBytes+1))},
	} {
		if new(Edits).Add(&guestpb.CollectResponse{Edits: []*guestpb.Edit{edit}}) == nil {
			t.Errorf("accepted %.100v", edit)
		}
	}
}
