package builds

import (
	"slices"
	"testing"
	"time"

	"skerry.dev/skerry/proto/directorypb"
)

func TestWhichImplicitTemplatesAreDropped(t *testing.T) {
	const ready, failed = directorypb.Build_STATE_READY, directorypb.Build_STATE_FAILED
	const week, year = 7 * 24 * time.Hour, 365 * 24 * time.Hour
	now := time.Now()
	templates := directorypb.NewTemplateSet()
	add := func(tenant, name, image string, state directorypb.Build_State, age time.Duration) {
		template := &directorypb.OwnTemplate{
			Tenant:         tenant,
			Name:           name,
			ImageReference: image,
			UpdatedUnixMs:  now.Add(-age).UnixMilli(),
			Builds:         []*directorypb.Build{{Id: name, State: state, Outcome: &directorypb.Outcome{ImageBytes: 1000}}},
		}
		if state == ready {
			template.Tags = map[string]*directorypb.Tag{directorypb.DefaultTag: {BuildId: name}}
		}
		templates = templates.With(1, template)
	}
	add("roomy", "own", "", ready, year)
	add("roomy", "own-failed", "", failed, year)
	add("roomy", "used", "python", ready, week)
	add("roomy", "unused", "python", ready, 2*week)
	add("roomy", "just-failed", "python", failed, time.Minute)
	add("roomy", "failed", "python", failed, time.Hour)
	add("roomy", "queued", "python", directorypb.Build_STATE_BUILDING, time.Hour)
	add("crowded", "own", "", ready, year)
	add("crowded", "newer", "python", ready, time.Hour)
	add("crowded", "older", "python", ready, 2*time.Hour)

	var got []string
	tenants := map[string]*directorypb.Tenant{"crowded": {MaxStoredBytes: 3000}}
	for _, template := range findUnused(templates, tenants, now) {
		got = append(got, template.Name)
	}
	slices.Sort(got)
	if want := []string{"failed", "older", "unused"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
