package tokens

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

func TestFilesFollowTheNode(t *testing.T) {
	var reply atomic.Value
	node := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text := reply.Load().(string)
		if !strings.HasPrefix(text, "{") || r.Header.Get(guestpb.TokensHeader) == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprint(w, text)
	}))
	defer node.Close()
	k := &Keeper{Dir: filepath.Join(t.TempDir(), "tokens"), Node: node.Listener.Addr().String()}
	defer k.Stop()
	files := func() string {
		var all []string
		entries, _ := os.ReadDir(k.Dir)
		for _, entry := range entries {
			content, _ := os.ReadFile(filepath.Join(k.Dir, entry.Name()))
			all = append(all, entry.Name()+"="+strings.TrimSpace(string(content)))
		}
		return strings.Join(all, " ")
	}

	const failure = ".error=asking the node for identity tokens: no scheduler"
	for _, step := range []struct {
		name, reply string
		do          func()
		want        string
	}{
		{"before the start", `{"a": "0"}`, k.Renew, ""},
		{"the start", `{"a": "1", "b": "2"}`, func() { k.Start("parent") }, "a=1 b=2"},
		{"a renewal", `{"a": "3"}`, k.Renew, "a=3"},
		{"a failure keeps the token", "no scheduler", k.Renew, failure + " a=3"},
		{"but not in a fork", "no scheduler", func() { k.Start("child") }, failure},
	} {
		reply.Store(step.reply)
		step.do()
		if got := files(); got != step.want {
			t.Fatalf("%s: got %q, want %q", step.name, got, step.want)
		}
	}

	reply.Store(`{"a": "4"}`)
	for giveUp := time.Now().Add(time.Minute); files() != "a=4"; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("it has not tried again: %q", files())
		}
	}
	k.Stop()
	if got := files(); got != "" {
		t.Errorf("after the stop: %q", got)
	}
}
