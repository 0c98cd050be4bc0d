package builds

import (
	"testing"
	"time"

	"skerry.dev/skerry/proto/directorypb"
)

func TestOnlyImplicitTemplatesAreDroppedWhenUnused(t *testing.T) {
	const ready, failed = directorypb.Build_STATE_READY, directorypb.Build_STATE_FAILED
	const week, year = 7 * 24 * time.Hour, 365 * 24 * time.Hour
	now := time.Now()
	for _, c := range []struct {
		image string
		state directorypb.Build_State
		age   time.Duration
		want  bool
	}{
		{"", ready, year, false},
		{"", failed, year, false},
		{"python", ready, week, false},
		{"python", ready, 2 * week, true},
		{"python", failed, time.Minute, false},
		{"python", failed, time.Hour, true},
		{"python", directorypb.Build_STATE_BUILDING, time.Hour, false},
	} {
		template := &directorypb.OwnTemplate{
			ImageReference: c.image,
			UpdatedUnixMs:  now.Add(-c.age).UnixMilli(),
			Builds:         []*directorypb.Build{{Id: "b", State: c.state}},
		}
		if c.state == ready {
			template.Tags = map[string]*directorypb.Tag{directorypb.DefaultTag: {BuildId: "b"}}
		}
		if isUnused(template, now) != c.want {
			t.Errorf("%+v", c)
		}
	}
}
