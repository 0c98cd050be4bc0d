package store

import (
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
)

func TestLabelsAreListedDeletedAndCopied(t *testing.T) {
	from := found(t, t.TempDir(), testKey)
	to := unfounded(t, t.TempDir(), testKey)
	type label = nodepb.WriteLabels_Label
	from.check(from.Labels().Write(t.Context(), []*label{
		{Ref: ref("b/kept"), Data: []byte("two")},
		{Ref: ref("a/kept"), Data: []byte("one")},
		{Ref: ref("a/deleted"), Data: []byte("x")},
		{Ref: ref("c/damaged"), Data: []byte("x")},
	}))
	from.check(from.Labels().Write(t.Context(), []*label{{Ref: ref("a/deleted")}}))
	from.fails(from.Labels().Write(t.Context(), []*label{{Ref: ref("a/../b"), Data: []byte("x")}}), "snapshot name")
	from.damage(labelsPrefix + "c/damaged")

	page, more, err := from.Labels().List(t.Context(), ref("a/kept"), 1)
	from.check(err)
	if len(page) != 1 || refPath(page[0]) != "b/kept" || !more {
		t.Errorf("the page after the first label is %v, and more is %v", page, more)
	}

	from.copyTo(to, CopyOptions{})
	to.check(to.Join(t.Context(), "region"))
	for _, b := range []bench{from, to} {
		var got []string
		for _, name := range []string{"a/kept", "b/kept", "a/deleted", "c/damaged"} {
			data, err := b.Labels().Read(t.Context(), ref(name))
			b.check(err)
			got = append(got, string(data))
		}
		if want := `["one" "two" "" ""]`; fmt.Sprintf("%q", got) != want {
			t.Errorf("read %q, want %s", got, want)
		}
	}
}
