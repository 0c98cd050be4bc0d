package federation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/consensus/raftlog/raftlogtest"
)

func TestWebhooksFixtures(t *testing.T) {
	const first = `add_webhook {id: "w" tenant: "acme" name: "n" url: "u" enabled: true types: TYPE_KILLED sealed: "old"
		created_unix_ms: 1 updated_unix_ms: 1}`
	for format, snapshot := range map[string]bool{"federation-webhooks-log": false, "federation-webhooks-snapshot": true} {
		storedtest.Each(t, format, directorypb.Format, func(t *testing.T, dir string) {
			var changes []proto.Message
			for _, text := range []string{
				first, `update_webhook {keep_enabled: true webhook {id: "w" tenant: "acme" url: "new" updated_unix_ms: 5}}`,
				first, `reseal {webhooks {key: "w" old: "old" sealed: "resealed"} webhooks {key: "w" old: "old" sealed: "late"}}`,
				`remove_webhook {id: "w" tenant: "other"}`,
				`add_webhook {id: "gone" tenant: "acme"}`, `remove_webhook {id: "gone" tenant: "acme"}`,
			} {
				change := storedtest.Parse[directorypb.Change](t, text)
				change.Format = directorypb.Format
				changes = append(changes, change)
			}
			raftlogtest.Write(t, dir, newState(), snapshot, changes)
		}, func(t *testing.T, dir string) {
			s := newState()
			storedtest.Check(t, raftlogtest.Run(t, dir, s, 0, func(*raftlog.Log) {}))
			storedtest.Equal(t, len(s.directory().Webhooks), "1")
			storedtest.Holds(t, s.directory().Webhook("acme", "w"), `id: "w" tenant: "acme" name: "n" url: "new" enabled: true
				types: TYPE_KILLED sealed: "resealed" created_unix_ms: 1 updated_unix_ms: 5`)
		})
	}
}

func TestWebhooksAreTheirTenantsOwn(t *testing.T) {
	s := newState()
	change := func(format string, args ...any) error {
		return apply(s, storedtest.Parse[directorypb.Change](t, fmt.Sprintf(format, args...)))
	}
	for i := range maxTenantWebhooks {
		storedtest.Check(t, change(`add_webhook {id: "a%d" tenant: "a"}`, i))
	}
	if err := change(`add_webhook {id: "more" tenant: "a"}`); !strings.Contains(fmt.Sprint(err), "at most 10 webhooks") {
		t.Error(err)
	}
	storedtest.Check(t, change(`add_webhook {id: "b0" tenant: "b"}`))
	if change(`update_webhook {webhook {id: "a0" tenant: "b" url: "u"}}`) == nil {
		t.Error("a tenant has changed another's webhook")
	}
	view := viewOf(s.directory(), &directorypb.Region{Name: "own", Tenants: []string{"b"}})
	storedtest.Equal(t, slices.Collect(maps.Keys(view.Webhooks)), "[b0]")
}

func TestARestoreBringsWebhooksBack(t *testing.T) {
	now := storedtest.Parse[directorypb.Directory](t, `
		tenants {key: "a"} templates {key: "a"}
		webhooks {key: "resealed" value {sealed: "new" updated_unix_ms: 1}} webhooks {key: "newer" value {}}
		webhooks {key: "changed" value {sealed: "new" updated_unix_ms: 2}}`)
	restore(now, storedtest.Parse[directorypb.Restore](t, `directory {
		webhooks {key: "resealed" value {sealed: "old" updated_unix_ms: 1}} webhooks {key: "deleted" value {sealed: "old"}}
		webhooks {key: "changed" value {sealed: "old" updated_unix_ms: 1}}}`))
	sealed := map[string]string{}
	for id, w := range now.Webhooks {
		sealed[id] = string(w.Sealed)
	}
	storedtest.Equal(t, sealed, "map[changed:old deleted:old resealed:new]")
}
