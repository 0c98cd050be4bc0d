package federation

import (
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
)

func apply(s *state, change *directorypb.Change) error {
	change.Format = directorypb.Format
	data, _ := proto.Marshal(change)
	current, _ := s.get()
	err, _ := s.Apply(&raft.Log{Index: current.Version + 1, Data: data}).(error)
	return err
}

func putTemplate(id string) *directorypb.Change {
	return &directorypb.Change{
		Kind: &directorypb.Change_PutTemplate{PutTemplate: &directorypb.Template{Id: id, PoolSize: 99}},
	}
}

// A caller whose leader fell cannot know whether its change was made.
func TestEveryChangeCanBeRepeated(t *testing.T) {
	s := newState()
	putKey := func(id string) *directorypb.Change {
		return &directorypb.Change{
			Kind: &directorypb.Change_PutKey{PutKey: &directorypb.Key{Id: id, Sha256: "hash of " + id, Tenant: "t"}},
		}
	}
	for _, change := range []*directorypb.Change{
		seed(), putTemplate("base"), seed(),
		{Kind: &directorypb.Change_PutTenant{PutTenant: &directorypb.Tenant{Id: "t", MaxSandboxes: 5}}},
		putKey("kept"), putKey("revoked"), {Kind: &directorypb.Change_RevokeKeyId{RevokeKeyId: "revoked"}},
	} {
		for range 2 {
			if err := apply(s, change); err != nil {
				t.Fatalf("%v: %v", change, err)
			}
		}
	}
	d, _ := s.get()
	if len(d.Keys) != 1 || d.Keys["hash of kept"] == nil || d.Tenants["t"].MaxSandboxes != 5 ||
		d.Templates["base"].PoolSize != 99 {
		t.Errorf("got %v", d)
	}

	data, _ := proto.Marshal(d)
	restored := newState()
	if err := restored.Restore(io.NopCloser(bytes.NewReader(data))); err != nil || !proto.Equal(restored.current, d) {
		t.Errorf("a snapshot gave %v, %v", restored.current, err)
	}
}

func TestTheDirectoryHasABound(t *testing.T) {
	s := newState()
	for i := range maxTemplates + 1 {
		if err := apply(s, putTemplate(fmt.Sprint(i))); (err != nil) != (i == maxTemplates) {
			t.Fatalf("template %d: %v", i, err)
		}
	}
	if len(s.current.Templates) != maxTemplates {
		t.Error("a refused change was kept")
	}
}

func TestWhoMayChangeWhat(t *testing.T) {
	sjc := &directorypb.Change{Kind: &directorypb.Change_PutRegion{PutRegion: &directorypb.Region{Name: "sjc"}}}
	for caller, want := range map[identity.ID]string{
		{Role: identity.Gateway}:                  "true false",
		{Role: identity.Scheduler, Region: "sjc"}: "false true",
		{Role: identity.Scheduler, Region: "fra"}: "false false",
		{Role: identity.Node, Region: "sjc"}:      "false false",
	} {
		voter := &Voter{state: newState()}
		if got := fmt.Sprint(voter.mayApply(caller, putTemplate("t")), voter.mayApply(caller, sjc)); got != want {
			t.Errorf("%s: got %s, want %s", caller, got, want)
		}
	}
}
