package capture

import (
	"testing"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestAnIsolateIsWaitedForWithoutAnUploadSlot(t *testing.T) {
	isolate := &nodepb.Place{Built: &nodepb.Built{Template: directorypb.IsolateTemplate(api.TemplateIsolateJS)}}
	for _, test := range []struct {
		place   *nodepb.Place
		purpose nodepb.Capture_Purpose
		want    int
	}{
		{isolate, nodepb.Capture_PURPOSE_CHECKPOINT, 0},
		{isolate, nodepb.Capture_PURPOSE_SNAPSHOT, 0},
		{isolate, nodepb.Capture_PURPOSE_PAUSE, 1},
		{&nodepb.Place{}, nodepb.Capture_PURPOSE_CHECKPOINT, 1},
	} {
		slots := make(chan struct{}, 1)
		c := &capture{uploads: slots, copy: &sandboxes.Copy{Place: test.place}, req: &nodepb.Capture{Purpose: test.purpose}}
		var held []int
		free, err := c.withSlot(t.Context(), func() error {
			held = append(held, len(slots))
			return nil
		})
		storedtest.Check(t, err)
		held = append(held, len(slots))
		free()
		storedtest.Equal(t, append(held, len(slots)), []int{test.want, 1, 0})
	}
}
