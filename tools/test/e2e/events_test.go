//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const hookSecret = "sëcret of the test"

// A hook is a webhook's receiver, written from E2B's description of the wire and not with our own types.
type hook struct {
	w  world
	id string
	// isDown makes it answer 503.
	isDown atomic.Bool

	mu       sync.Mutex
	accepted []hookEvent // without repeats
}

type hookEvent struct {
	ID, Type  string
	SandboxID string `json:"sandbox_id"`
	Tenant    string `json:"sandbox_team_id"`
	Data      struct {
		Metadata   map[string]string `json:"sandbox_metadata"`
		KillReason string            `json:"kill_reason"`
		Reason     string
		Region     string
	} `json:"event_data"`
}

func (h *hook) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || h.isDown.Load() {
		out.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	sum := sha256.Sum256([]byte(hookSecret + string(body)))
	isSigned := r.Header.Get("e2b-signature") == strings.TrimRight(base64.StdEncoding.EncodeToString(sum[:]), "=")
	hasHeaders := r.Header.Get("e2b-signature-version") == "v1" && r.Header.Get("e2b-delivery-id") != "" &&
		r.Header.Get("e2b-webhook-id") != ""
	var e hookEvent
	if !isSigned || !hasHeaders || json.Unmarshal(body, &e) != nil {
		h.w.Errorf("this is not a signed event: %v %s", r.Header, body)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !slices.ContainsFunc(h.accepted, func(earlier hookEvent) bool { return earlier.ID == e.ID }) {
		h.accepted = append(h.accepted, e)
	}
}

func hookSettings(url string) api.WebhookSettings {
	return api.WebhookSettings{Name: new("test"), URL: &url, Events: api.LifecycleTypes(), Secret: new(hookSecret)}
}

func (h *hook) register(url string) {
	h.w.Helper()
	made, err := h.w.client.Webhooks.Create(h.w.Context(), hookSettings(url))
	h.w.check(err)
	h.id = made.ID
	h.w.atEnd(func(ctx context.Context) error { return h.w.client.Webhooks.Delete(ctx, h.id) })
}

// openLoopback is the flag that a world needs for loopbackHook.
const openLoopback = "--egress-allow=127.0.0.1/32"

func (w world) loopbackHook() *hook {
	w.Helper()
	h := &hook{w: w}
	server := httptest.NewServer(h)
	w.Cleanup(server.Close)
	h.register(server.URL)
	return h
}

// hook returns one on the internet, behind a name and TLS.
func (w online) hook() *hook {
	w.Helper()
	h := &hook{w: w.world}
	path := fmt.Sprintf("/hook-%p", h)
	w.net.routes.Handle("POST "+path, h)
	h.register("https://allowed.test" + path)
	return h
}

func (h *hook) of(b box) []hookEvent {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.accepted), func(e hookEvent) bool { return e.SandboxID != b.SandboxID })
}

// want waits for as many of a sandbox's events as there are words, each of which is TYPE or TYPE:REASON.
func (h *hook) want(b box, words string) {
	h.w.Helper()
	h.w.eventually("the webhook has had "+words, func() bool { return len(h.of(b)) >= len(strings.Fields(words)) })
	var got []string
	for _, e := range h.of(b) {
		word := strings.TrimPrefix(e.Type, "sandbox.lifecycle.") + ":" + cmp.Or(e.Data.KillReason, e.Data.Reason)
		got = append(got, strings.TrimSuffix(word, ":"))
	}
	h.w.equal(strings.Join(got, " "), words)
}

// wantListed checks that the API lists a sandbox's events as they were delivered.
func (h *hook) wantListed(b box) {
	h.w.Helper()
	page, err := h.w.client.Events.List(h.w.Context(), skerry.EventOptions{
		SandboxID: b.SandboxID, OldestFirst: true, Limit: api.MaxEventsPage,
	})
	h.w.check(err)
	if !slices.EqualFunc(page.Items, h.of(b), func(l api.LifecycleEvent, e hookEvent) bool { return l.ID == e.ID }) {
		h.w.Fatalf("the list has %+v, and the webhook has had %+v", page.Items, h.of(b))
	}
}

func (h *hook) awaitStatus(what string, ok func(api.WebhookStatus) bool) {
	h.w.Helper()
	h.w.eventually(what, func() bool {
		now, err := h.w.client.Webhooks.Get(h.w.Context(), h.id)
		return err == nil && now.Status != nil && ok(*now.Status)
	})
}

func (h *hook) awaitError(part string) {
	h.w.Helper()
	h.awaitStatus("the status says "+part, func(s api.WebhookStatus) bool { return strings.Contains(s.LastError, part) })
}

func (h *hook) update(settings api.WebhookSettings) {
	h.w.Helper()
	_, err := h.w.client.Webhooks.Update(h.w.Context(), h.id, settings)
	h.w.check(err)
}

func testWebhooks(w online) {
	h, dead := w.hook(), w.hook()
	dead.isDown.Store(true)
	stranger, _ := w.newKey("--tenant=stranger")
	strangers := online{stranger, w.net}.hook()

	b := w.create(options{Metadata: map[string]string{"user": "<zoë>"}})
	w.contains(w.http("GET", "/events/sandboxes/"+b.SandboxID, "").body, `"type":"sandbox.lifecycle.created"`)
	w.check(b.SetTimeout(w.Context(), time.Hour))
	snapshot := b.snapshot()
	w.check(b.Rollback(w.Context(), snapshot.SnapshotID))
	b.pause()
	b.resume()
	w.check(b.SetTimeout(w.Context(), time.Second))
	const life = "created updated:timeout checkpointed rewound:rollback paused resumed updated:timeout " +
		"timed_out:timeout killed:timeout"
	h.want(b, life)
	h.wantListed(b)
	w.equal(h.of(b)[8].Data.Metadata, "map[user:<zoë>]")

	dead.awaitError("it answered 503")
	w.contains(w.skerry("webhooks", "list"), dead.id, "it answered 503")
	dead.isDown.Store(false)
	w.skerry("webhooks", "update", dead.id, "--name=mended")
	dead.want(b, life)
	dead.awaitStatus("nothing waits", func(s api.WebhookStatus) bool { return s.Waiting == 0 && s.LastError == "" })

	own := "/events/sandboxes/" + b.SandboxID
	w.equal(strings.Count(w.http("GET", own+"?offset=7&limit=5", "").body, `"id"`), 2)
	w.contains(w.http("GET", own+"?offset=4&limit=1&orderAsc=true", "").body, api.LifecyclePaused)
	w.equal(strings.Count(w.skerry("events", b.SandboxID, "--types=updated,Killed"), b.SandboxID), 3)
	w.lacks(w.http("GET", "/events/webhooks", "").body+w.http("GET", "/events/webhooks/"+h.id, "").body, "cret")

	_, err := stranger.client.Events.List(w.Context(), skerry.EventOptions{SandboxID: b.SandboxID})
	w.refused(err, http.StatusNotFound)
	w.refused(stranger.client.Webhooks.Delete(w.Context(), h.id), http.StatusNotFound)
	w.equal(strangers.of(b), "[]")
}

func testWebhookGuard(w online) {
	tenant, _ := w.newKey("--tenant=aiming")
	for host, why := range map[string]string{
		privateAddr: "private range", "Private.Test.": "private range", "host.test": "the host itself",
	} {
		_, err := tenant.client.Webhooks.Create(w.Context(), hookSettings("http://"+host))
		w.refused(err, http.StatusBadRequest, why, "--egress-allow")
	}

	h := online{tenant, w.net}.hook()
	w.net.routes.Handle("/to-private", http.RedirectHandler("http://"+privateAddr, http.StatusTemporaryRedirect))
	h.update(api.WebhookSettings{URL: new("http://other.test/to-private")})
	b := tenant.create(options{})
	h.awaitError("redirects are not followed")
	h.update(api.WebhookSettings{URL: new("https://forged.test")})
	h.awaitError("certificate")

	// What has changed since the webhook was made is found by the delivery itself.
	w.skerry("tenants", "set", "aiming", "--deny-out=forged.test")
	h.update(api.WebhookSettings{})
	h.awaitError("the tenant's ceiling's denyOut forged.test")
	w.lacks(w.net.take(), privateAddr)

	h.update(api.WebhookSettings{URL: new(fmt.Sprintf("http://listed.test/hook-%p", h))}) // which the operator has opened
	h.want(b, "created")
}

// In each part the receiver is down while the fault strikes, so that events have to outlast it.
func TestEventsThroughFailures(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--pool=0", "--snapshot-entries=16", openLoopback)
	h := w.loopbackHook()
	mend := func() {
		h.isDown.Store(false)
		w.eventually("the federation takes a change", func() bool {
			_, err := w.client.Webhooks.Update(w.Context(), h.id, api.WebhookSettings{})
			return err == nil
		})
	}
	b := w.create(durable(seattle))
	h.want(b, "created")

	t.Log("killing a leader")
	h.isDown.Store(true)
	w.check(b.SetTimeout(w.Context(), 2*time.Hour))
	leader := w.region("sjc").Leader
	w.signal(syscall.SIGKILL, leader)
	w.eventually("another leads", func() bool { return !slices.Contains([]string{"", leader}, w.region("sjc").Leader) })
	b.setNetwork(api.Egress{})
	mend()
	story := "created updated:timeout updated:network"
	h.want(b, story)
	w.restart(leader)

	t.Log("losing a region")
	ordinary := w.create(options{Location: seattle, Timeout: time.Hour})
	h.want(ordinary, "created")
	h.isDown.Store(true)
	w.check(ordinary.Kill(w.Context()))
	b.checkpoint()
	w.signal(syscall.SIGKILL, "sjc")
	b.wantRewind()
	mend()
	story += " checkpointed failed_over:region-lost rewound:region-lost"
	h.want(b, story)
	w.restart("sjc")
	w.awaitWhole()
	h.want(ordinary, "created killed:request")

	t.Log("moving, with new keys")
	h.isDown.Store(true)
	b.pause()
	_, err := b.Migrate(w.Context(), "sin")
	w.check(err)
	w.lacks(w.skerry("credentials", "rotate"), "still being sealed")
	w.check(b.Kill(w.Context()))
	mend()
	h.want(b, story+" paused moved killed:request")
	h.wantListed(b)
	h.awaitStatus("nothing waits", func(s api.WebhookStatus) bool { return s.Waiting+s.Dropped == 0 })
}
