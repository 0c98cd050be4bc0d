//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	goruntime "runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"skerry.dev/skerry/proto/api"
)

// A mirrored registry is empty, and has a mirror at an address that is closed to sandboxes.
type mirrored struct {
	origin, mirror string
	// These count the mirror's requests, as Docker Hub would.
	pulls, heads, blobs atomic.Int64
	// slow is held to keep the mirror from giving blobs.
	slow sync.RWMutex
}

func startMirrored(t *testing.T) *mirrored {
	serve := func(host string, observe func(*http.Request)) string {
		images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
		listener, err := net.Listen("tcp", host+":0")
		if err != nil {
			t.Fatal(err)
		}
		handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			observe(r)
			images.ServeHTTP(w, r)
		})
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
		server.Start()
		t.Cleanup(server.Close)
		return listener.Addr().String()
	}
	m := &mirrored{origin: serve("127.0.0.1", func(*http.Request) {})}
	m.mirror = serve("127.0.0.3", func(r *http.Request) {
		switch isManifest := strings.Contains(r.URL.Path, "/manifests/"); {
		case isManifest && r.Method == http.MethodGet:
			m.pulls.Add(1)
		case isManifest && r.Method == http.MethodHead:
			m.heads.Add(1)
		case strings.Contains(r.URL.Path, "/blobs/") && r.Method == http.MethodGet:
			m.slow.RLock()
			defer m.slow.RUnlock()
			m.blobs.Add(1)
		}
	})
	return m
}

func (m *mirrored) flag() string { return "--registry-mirror=" + m.origin + "=http://" + m.mirror }

// push gives the mirror an image of two layers, and returns its reference.
func (m *mirrored) push(w world, repository, note string) string {
	// No other test's image may have put this layer in the node's cache.
	lower := append(w.busyBox(), "mirrored=")
	image := w.imageOf(goruntime.GOARCH, lower, []string{"task/note=" + note})
	file, err := image.ConfigFile()
	w.check(err)
	file.Config.WorkingDir = "/task"
	image, err = mutate.Config(image, file.Config)
	w.check(err)
	ref, err := name.ParseReference(m.mirror+"/"+repository, name.Insecure)
	w.check(err)
	w.check(remote.Write(ref, image))
	m.counted()
	return m.origin + "/" + repository
}

// counted returns the counts since its last call.
func (m *mirrored) counted() string {
	return fmt.Sprintf("%d pulls, %d heads, %d blobs", m.pulls.Swap(0), m.heads.Swap(0), m.blobs.Swap(0))
}

func (b box) size() string {
	info := b.info()
	return fmt.Sprintf("%dx%d", info.CPUCount, info.MemoryMB)
}

func testCreatesFromImages(w world, m *mirrored, private string) {
	image := m.push(w, "tasks/one:1", "first")
	boxes := make([]box, 6)
	errs := make([]error, len(boxes))
	var creates sync.WaitGroup
	for i := range boxes {
		creates.Go(func() { boxes[i], errs[i] = w.tryCreate(options{Image: image, CPUCount: 1, MemoryMB: 256}) })
	}
	creates.Wait()
	for _, err := range errs {
		w.check(err)
	}
	w.equal(m.counted(), "1 pulls, 1 heads, 3 blobs")
	w.equal(boxes[0].login("echo $(whoami) $PWD $(cat note)"), "user /task first")
	w.equal(boxes[0].size(), "1x256")
	// The size of the create that pulled it is not the image's.
	w.equal(w.create(options{Metadata: map[string]string{api.MetadataImage: " " + image}}).size(), "2x2048")
	w.lacks(w.skerry("template", "list"), boxes[0].TemplateID)
	w.contains(w.skerry("template", "images"), image, boxes[0].TemplateID)

	for _, c := range []struct {
		opts   options
		status int
		cause  string
	}{
		{options{Image: m.origin + "/tasks/none"}, http.StatusNotFound, "no such image"},
		{options{Image: private}, http.StatusNotFound, "build a template with its credentials"},
		{options{Image: m.mirror + "/tasks/one:1"}, http.StatusBadGateway, "image " + m.mirror},
		{options{Image: "Not A Reference"}, http.StatusBadRequest, "is not a reference"},
		{options{Image: image, Template: "small"}, http.StatusBadRequest, "name only one"},
	} {
		_, err := w.tryCreate(c.opts)
		w.refused(err, c.status, c.cause)
	}
	w.buildFails([]string{boxes[0].TemplateID, "--from=small"}, "choose another")

	// Neither a restart nor another template costs a pull, and an unchanged rebuild makes no image.
	w.signal(syscall.SIGKILL, "sjc-node")
	w.restart("sjc-node")
	w.awaitHealthy("sjc")
	m.counted()
	dir := w.dockerfile("FROM "+image, "RUN head -c 9 /dev/urandom | base64 >/nonce")
	w.build("rebuilt", dir)
	w.equal(m.counted(), "0 pulls, 1 heads, 0 blobs")
	nonce := w.create(options{Template: "rebuilt"}).login("cat /nonce")
	w.contains(w.build("rebuilt", dir), "nothing has changed")
	w.equal(m.counted(), "0 pulls, 1 heads, 0 blobs")
	w.equal(w.create(options{Template: "rebuilt"}).login("cat /nonce"), nonce)
	m.push(w, "tasks/one:1", "second")
	w.lacks(w.build("rebuilt", dir), "CACHED")
	w.equal(m.counted(), "1 pulls, 2 heads, 2 blobs")
	w.equal(w.create(options{Template: "rebuilt"}).login("cat /task/note"), "second")

	implicit, err := w.client.ImageTemplates(w.Context())
	w.check(err)
	for _, template := range implicit {
		w.check(w.client.DeleteTemplate(w.Context(), template.TemplateID))
	}
	w.equal(boxes[1].login("cat note"), "first")
}

func testSizesOnACreate(w world) {
	sized := map[string]string{api.MetadataCPUCount: "1", api.MetadataMemoryMB: " 300"}
	b := w.create(options{Template: "small", Metadata: sized})
	w.contains(b.login("dd if=/dev/zero of=/dev/null bs=400M count=1 2>&1; echo ended with $?"), "ended with 137")
	w.equal(b.fork(1)[0].size(), "1x300")
	snapshot := b.snapshot().SnapshotID
	w.equal(w.create(options{Template: snapshot}).size(), "1x300")
	b.pause()
	w.equal(b.resume().size(), "1x300")
	w.equal(w.create(options{Template: "small"}).size(), "2x2048")

	for cause, opts := range map[string]options{
		"the snapshot's size":    {Template: snapshot, MemoryMB: 512},
		"from 128 to":            {MemoryMB: 1},
		"whole number above":     {Metadata: map[string]string{api.MetadataMemoryMB: "4G"}},
		"is 1; give only one":    {CPUCount: 2, Metadata: sized},
		"from 1 to 256, not 257": {CPUCount: 257},
	} {
		_, err := w.tryCreate(opts)
		w.refused(err, http.StatusBadRequest, cause)
	}
	w.check(w.client.DeleteTemplate(w.Context(), snapshot))

	w.skerry("tenants", "set", "thrifty", "--max-memory-mb=700")
	thrifty := w.asTenant("thrifty")
	w.equal(thrifty.create(options{MemoryMB: 512}).size(), "2x512")
	_, err := thrifty.tryCreate(options{MemoryMB: 512})
	w.refused(err, http.StatusTooManyRequests, "700")
}

// TestImagesOverTime waits out a create's wait for its image, and the time for which a tag is trusted.
func TestImagesOverTime(t *testing.T) {
	long(t)
	t.Parallel()
	m := startMirrored(t)
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=0", "--egress-allow=127.0.0.1/32", m.flag())
	moving, steady := m.push(w, "moving", "first"), m.push(w, "steady", "first")
	w.equal(w.create(options{Image: moving}).login("cat note"), "first")
	template := w.create(options{Image: steady}).TemplateID
	pulledAt := time.Now()
	before := w.skerry("template", "builds", template)

	slow := m.push(w, "slow", "slow")
	m.slow.Lock()
	body := fmt.Sprintf(`{"metadata": {%q: %q}}`, api.MetadataImage, slow)
	req, err := http.NewRequestWithContext(w.Context(), http.MethodPost, w.url()+"/sandboxes", strings.NewReader(body))
	w.check(err)
	req.Header.Set(api.HeaderAPIKey, w.env["E2B_API_KEY"])
	resp, err := http.DefaultClient.Do(req)
	m.slow.Unlock()
	w.check(err)
	text, _ := io.ReadAll(resp.Body)
	w.check(resp.Body.Close())
	w.contains(resp.Status+resp.Header.Get("Retry-After")+string(text), "503 Service Unavailable10", "still being pulled")
	w.equal(w.create(options{Image: slow}).login("cat note"), "slow")
	w.equal(m.pulls.Load(), 1)

	m.push(w, "moving", "second")
	time.Sleep(time.Until(pulledAt.Add(time.Minute)))
	w.create(options{Image: steady})
	w.eventually("the tag has been checked, and nothing is left of that", func() bool {
		return m.heads.Load() == 1 && w.skerry("template", "builds", template) == before
	})
	w.equal(m.counted(), "0 pulls, 1 heads, 0 blobs")
	w.eventually("creates get the tag's new image", func() bool {
		b := w.create(options{Image: moving})
		defer b.kill()
		return b.login("cat note") == "second"
	})

	// Another region gets the image from the first, and a sandbox keeps its size when it moves.
	m.counted()
	far := w.create(options{Image: moving, MemoryMB: 384, Metadata: map[string]string{api.MetadataRegions: "fra"}})
	w.equal([]string{far.Region, far.login("cat note")}, []string{"fra", "second"})
	durable := w.create(options{Image: moving, MemoryMB: 384, Metadata: map[string]string{api.MetadataDurable: "1h"}})
	w.equal([]any{durable.Region, m.pulls.Load()}, []any{"sjc", 0})
	_, err = durable.Migrate(w.Context(), "fra")
	w.check(err)
	w.equal([]string{durable.size(), durable.login("cat note")}, []string{"2x384", "second"})
}
