package setup

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/geo/geotest"
	"skerry.dev/skerry/node/runtime/firecracker"
	"skerry.dev/skerry/tools/server/assets"
	"skerry.dev/skerry/tools/server/runtimes"
)

// An entry is a file, or with a link, a symbolic link.
type entry struct{ name, text, link string }

func tarOf(entries ...entry) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Mode: 0o4777, Size: int64(len(e.text)), Linkname: e.link}
		if e.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		_ = w.WriteHeader(header) // a buffer takes all
		_, _ = w.Write([]byte(e.text))
	}
	w.Close()
	return data.Bytes()
}

func zipped(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data)
	w.Close()
	return out.Bytes()
}

// programs are laid out as in a release. They only tell their version.
func programs(version, told string) []entry {
	program := func(name string) entry {
		return entry{
			name: fmt.Sprintf("release-v%s-x86_64/%s-v%[1]s-x86_64", version, strings.ToLower(name)),
			text: fmt.Sprintf("#!/bin/sh\necho %s v%s\n", name, told),
		}
	}
	return []entry{program("Firecracker"), program("Jailer")}
}

func releasePath(version string) string {
	return fmt.Sprintf("/fc/v%s/firecracker-v%[1]s-x86_64.tgz", version)
}

func (h *host) publishRelease(version string, archive []byte) {
	path := releasePath(version)
	h.publish(path, archive)
	h.publish(path+".sha256.txt", fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive), filepath.Base(path)))
}

func newFirecrackerHost(t *testing.T) *host {
	if !MicroVMs {
		t.Skip("microVMs need amd64")
	}
	h := newHost(t)
	h.cfg.Firecracker = true
	licence := entry{name: "release-v1.16.1-x86_64/LICENSE", text: "terms"}
	h.publishRelease("1.16.1", zipped(tarOf(append(programs("1.16.1", "1.16.1"), licence)...)))
	return h
}

func TestFirecrackerIsFoundOnceDownloaded(t *testing.T) {
	t.Setenv(runtimes.FirecrackerVariable, "")
	t.Setenv(runtimes.JailerVariable, "")
	h := newFirecrackerHost(t)
	find := func() firecracker.Binaries {
		found, err := firecracker.FindBinaries(t.Context(), runtimes.Defaults().Firecracker, runtimes.Defaults().Jailer)
		h.check(err)
		return found
	}
	h.equal(h.run(), "[firecracker]")
	first := find()
	h.equal(first.Release, "1.16.1")
	h.equal(h.read(assets.Firecracker, "LICENSE"), "terms")
	h.equal(h.mode(assets.Firecracker, assets.JailerFile), "-rwxr-xr-x")
	h.equal(h.run(), "[]")
	h.equal(h.requests, 2)

	next := zipped(tarOf(programs("1.17.0", "1.17.0")...))
	h.publishRelease("1.17.0", next)
	h.cfg.FirecrackerVersion, h.cfg.FirecrackerSHA256 = "v1.17.0", fmt.Sprintf("%X", sha256.Sum256(next))
	h.equal(h.run(), "[firecracker]")
	h.equal(find().Release, "1.17.0")
	_, err := os.Stat(first.Jailer) // which a running node still uses
	h.check(err)
}

func TestBadReleasesChangeNothing(t *testing.T) {
	const version = "1.17.0"
	good, path := zipped(tarOf(programs(version, version)...)), releasePath(version)
	archive := func(entries ...entry) func(*host) {
		return func(h *host) { h.publishRelease(version, zipped(tarOf(entries...))) }
	}
	pair := programs(version, version)
	zeros := strings.Repeat("0", 64)
	for name, c := range map[string]struct {
		spoil func(*host)
		want  string
	}{
		"other bytes":           {func(h *host) { h.publish(path, good[1:]) }, "the published one is"},
		"no checksum":           {func(h *host) { h.handle(path+".sha256.txt", nil) }, "does not exist"},
		"a page for a checksum": {func(h *host) { h.publish(path+".sha256.txt", []byte("<html>")) }, "holds no checksum"},
		"a huge checksum":       {func(h *host) { h.publish(path+".sha256.txt", make([]byte, 1<<20)) }, "larger than"},
		"another than pinned":   {func(h *host) { h.cfg.FirecrackerSHA256 = zeros }, "--firecracker-sha256"},
		"a cut archive":         {func(h *host) { h.publishRelease(version, good[:len(good)/2]) }, "unexpected EOF"},
		"no jailer":             {archive(pair[0]), "lacks the file jailer"},
		"a link for a program":  {archive(pair[0], entry{name: pair[1].name, link: "/bin/sh"}), "lacks the file jailer"},
		"a program twice":       {archive(pair[0], pair[1], pair[1]), "exists"},
		"another release":       {archive(programs(version, "1.16.9")...), "holds release 1.16.9"},
		"a cut connection": {func(h *host) {
			h.handle(path, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", fmt.Sprint(len(good)))
				_, _ = w.Write(good[:10])
			})
		}, "broke off"},
		"a failing server": {func(h *host) {
			h.handle(path, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
		}, "status 502"},
		"a loop": {func(h *host) {
			h.handle(path, http.RedirectHandler(path, http.StatusFound).ServeHTTP)
		}, "too many redirects"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFirecrackerHost(t)
			h.run()
			h.cfg.FirecrackerVersion = version
			h.publishRelease(version, good)
			c.spoil(h)
			h.fails(c.want)
		})
	}
}

func TestNamesInAReleaseChooseNoPath(t *testing.T) {
	h, outside := newFirecrackerHost(t), t.TempDir()
	h.publishRelease("1.16.1", zipped(tarOf(append([]entry{
		{name: outside + "/absolute", text: "x"},
		{name: strings.Repeat("../", 20) + outside + "/climbing", text: "x"},
		{name: "release-v1.16.1-x86_64", link: outside},
		{name: "release-v1.16.1-x86_64/LICENSE", link: outside + "/linked"},
		{name: "release-v1.16.1-x86_64/LICENSE", text: "terms"},
	}, programs("1.16.1", "1.16.1")...)...)))
	h.run()
	escaped, err := os.ReadDir(outside)
	h.check(err)
	h.equal(escaped, "[]")
	h.equal(h.read(assets.Firecracker, "LICENSE"), "terms")
}

func TestHTTPSIsNotGivenUp(t *testing.T) {
	h := newFirecrackerHost(t)
	secure := httptest.NewTLSServer(http.RedirectHandler(h.cfg.Mirrors.Firecracker, http.StatusFound))
	defer secure.Close()
	h.cfg.Mirrors.Firecracker = secure.URL
	h.fails("certificate")
	client.Transport = secure.Client().Transport
	defer func() { client.Transport = nil }()
	h.fails("plain HTTP")
}

var now = time.Now().UTC()

// databasePath is that of some months ago.
func databasePath(ago time.Month) string {
	return time.Date(now.Year(), now.Month()-ago, 1, 0, 0, 0, 0, time.UTC).Format("/geo/dbip-city-lite-2006-01.mmdb.gz")
}

func (h *host) database(kind string, lat float64) []byte {
	path := filepath.Join(h.TempDir(), "city.mmdb")
	geotest.Write(h, path, kind, map[string]*geo.Point{"192.0.2.0/24": {Lat: lat, Lon: 1}})
	data, err := os.ReadFile(path)
	h.check(err)
	return data
}

func TestGeoIPIsTheLatestThatIsPublished(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	h := newHost(t)
	h.cfg.GeoIP = true
	h.publish(databasePath(2), zipped(h.database("DBIP-City-Lite", 2)))
	h.fails("this month or the last")

	for _, ago := range []time.Month{1, 0} {
		database := h.database("DBIP-City-Lite", float64(ago))
		h.handle(databasePath(ago), func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip") // as some servers label a .gz
			_, _ = w.Write(zipped(database))
		})
		h.equal(h.run(), "[geoip]")
		h.equal(h.read(assets.GeoIP, assets.GeoIPFile) == string(database), true)
		h.equal(h.run(), "[]")
	}
	h.equal(strings.Contains(h.read(assets.GeoIP, "ATTRIBUTION"), "IP Geolocation by DB-IP"), true)
	h.equal(len(h.contents()), 4) // a link and three files: last month's has gone

	// The gateway's user has to get there.
	h.equal(h.mode(assets.GeoIP, assets.GeoIPFile), "-rw-r--r--")
	for _, dir := range []string{h.assetDir, filepath.Join(h.assetDir, partsDir), h.cfg.Lib.Folder(assets.GeoIP)} {
		info, err := os.Stat(dir)
		h.check(err)
		h.equal(info.Mode().Perm(), "-rwxr-xr-x")
	}
}

func TestBadDatabasesLeaveTheLastGoodOne(t *testing.T) {
	h := newHost(t)
	h.cfg.GeoIP = true
	good := zipped(h.database("DBIP-City-Lite", 1))
	h.publish(databasePath(1), good)
	h.run()
	wrongSum := bytes.Clone(good)
	wrongSum[len(good)-6]++
	for want, data := range map[string][]byte{
		"unexpected EOF": good[:len(good)-20], "checksum": wrongSum, "header": []byte("<html>Sign in</html>"),
		"not a MaxMind": zipped([]byte("text")), "no coordinates": zipped(h.database("DBIP-Country-Lite", 1)),
	} {
		h.publish(databasePath(0), data)
		h.fails(want)
	}
}

func TestAFailedDownloadHoldsUpNoOther(t *testing.T) {
	h := newFirecrackerHost(t)
	h.cfg.GeoIP, h.cfg.FirecrackerVersion = true, "9.9.9"
	h.cfg.Mirrors.Firecracker = strings.Replace(h.cfg.Mirrors.Firecracker, "//", "//me:hush@", 1)
	h.publish(databasePath(0), zipped(h.database("DBIP-City-Lite", 1)))
	_, err := Run(t.Context(), h.cfg)
	if err == nil || strings.Contains(err.Error(), "hush") || !h.cfg.Lib.Has(assets.GeoIP) {
		t.Fatalf("got %v, and the asset dir has %v", err, h.contents())
	}
}

func TestStallsAndInterruptions(t *testing.T) {
	h := newHost(t)
	h.cfg.GeoIP = true
	reached := make(chan struct{}, 2)
	h.handle(databasePath(0), func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write([]byte("a start"))
		w.(http.Flusher).Flush()
		reached <- struct{}{}
		<-r.Context().Done()
	})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	ended := make(chan error)
	go func() {
		_, err := Run(ctx, h.cfg)
		ended <- err
	}()
	<-reached
	if _, err := Run(ctx, h.cfg); err == nil || !strings.Contains(err.Error(), "another `skerry setup`") {
		t.Errorf("a second setup got %v", err)
	}
	interrupt()
	h.equal(errors.Is(<-ended, context.Canceled), true)
	h.equal(h.contents(), "[]")

	defer func(old time.Duration) { stallTimeout = old }(stallTimeout)
	stallTimeout = 100 * time.Millisecond
	h.fails("sent nothing")
}

func TestBadSettingsAreRefusedFirst(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"--firecracker-version": func(c *Config) { c.FirecrackerVersion = "../1.16.1" },
		"--firecracker-sha256":  func(c *Config) { c.FirecrackerSHA256 = "abc" },
		"--geoip-mirror":        func(c *Config) { c.Mirrors.GeoIP = "file:///etc" },
		"--debian-mirror must":  func(c *Config) { c.Mirrors.Debian = "http://127.0.0.1/debian sid main" },
		"cannot have a login":   func(c *Config) { c.Mirrors.Debian = "http://me:hush@127.0.0.1/debian" },
		"needs --debian-mirror": func(c *Config) { c.Mirrors.DebianSecurity = "http://127.0.0.1/security" },
		"use one":               func(c *Config) { c.Bundle, c.Rebuild = "bundle", true },
	} {
		h := newHost(t)
		h.cfg.GeoIP = true
		spoil(&h.cfg)
		h.fails(want)
		h.equal(h.requests, 0)
	}
}
