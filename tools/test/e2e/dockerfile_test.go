//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	skerry "skerry.dev/skerry/sdk/go"
)

// startOpenRegistry returns the address of an empty registry, which must be sent no password.
func (w world) startOpenRegistry() string {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			w.Error("a registry was sent another's password")
		}
		images.ServeHTTP(to, r)
	}))
	w.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// pushConfigured returns the reference of an image that names a user, a directory and a command.
func (w world) pushConfigured() string {
	image, err := mutate.Config(w.imageOf(goruntime.GOARCH, w.busyBox()), v1.Config{
		User: "7:8", WorkingDir: "/srv", Entrypoint: []string{"httpd"}, Cmd: []string{"--wrong"},
	})
	w.check(err)
	reference, err := name.ParseReference(w.startOpenRegistry() + "/configured")
	w.check(err)
	w.check(remote.Write(reference, image))
	return reference.Name()
}

// testStages is the quick check of Docker's rules. TestDockerfilesAgainstBuildah has the details.
func testStages(w world, private string) {
	const secret = "the-secret-of-a-build"
	archive := w.tarOf("unpacked=from-url")
	var served atomic.Pointer[[]byte]
	served.Store(&archive)
	files := httptest.NewServer(http.HandlerFunc(func(to http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(to, r, "http://"+strings.Replace(r.Host, "127.0.0.1", "127.0.0.2", 1), http.StatusFound)
			return
		}
		_, _ = to.Write(*served.Load())
	}))
	defer files.Close()
	dir := w.dockerfile(
		"FROM "+private+" AS maker",
		fmt.Sprintf("ADD --unpack --checksum=sha256:%x %s/a.tar /in/", sha256.Sum256(archive), files.URL),
		"RUN --mount=type=cache,target=/cache --mount=type=secret,id=key --mount=type=secret,id=key,env=KEY \\",
		`  cat /run/secrets/key && echo ${#KEY} >/cache/length && test ! -e /home/user`,
		"RUN --mount=type=cache,target=/cache --mount=source=/kept,target=/bound,from=template/small --network=none <<EOF",
		"#!/bin/sh",
		"echo $(cat /in/unpacked /cache/length /bound) $(ip -o link | wc -l) >/in/made",
		"EOF",
		"FROM nowhere.invalid/unused",
		"FROM "+w.pushConfigured(),
		"COPY --from=maker /in/made .",
		"COPY <<EOF note",
		"$PATH",
		"EOF",
		`CMD ["-f", "-p", "8080"]`,
		`HEALTHCHECK CMD ["wget", "-qO", "/dev/null", "localhost:8080/made"]`)
	flags := []string{dir, "--secret=id=key,src=" + w.putFile(w.TempDir(), "key", secret), "--username", registryUser}
	w.buildFails(append([]string{"staged"}, flags...), "say with --registry")
	host, _, _ := strings.Cut(private, "/")
	flags = append(flags, "--registry", host)
	w.contains(w.build("staged", flags...), "\n***\n")
	w.equal(w.create(options{Template: "staged"}).login(
		"echo $(id -u) $(id -G) $PWD $(wget -qO- localhost:8080/made) $(cut -c-10 note) $(ls -d /in /cache 2>/dev/null)"),
		"7 8 /srv from-url21 new 1 /usr/local")
	stored := filepath.Join(w.dir, "sjc-node-1", "builds")
	w.check(filepath.WalkDir(stored, func(file string, e fs.DirEntry, _ error) error {
		if text, _ := os.ReadFile(file); e != nil && strings.Contains(string(text), secret) {
			w.Errorf("%s has the secret", file)
		}
		return nil
	}))

	// A program needs no shell to be started.
	w.build("alone", w.dockerfile("FROM scratch", "COPY --from=template/small /bin/busybox /httpd",
		`ENTRYPOINT ["/httpd", "-f", "-p", "8080"]`, `HEALTHCHECK CMD ["/httpd", "--help"]`))
	listed, err := w.create(options{Template: "alone"}).processes().List(w.Context(), &processpb.ListRequest{})
	w.check(err)
	w.contains(listed.String(), "/httpd")

	fetch := func(flag, path string) []string {
		return []string{"fetched", w.dockerfile("FROM scratch", "ADD "+flag+" "+files.URL+path+" /")}
	}
	w.build("fetched", fetch("", "/a")[1])
	served.Store(new([]byte("changed")))
	w.build("fetched", fetch("", "/a")[1])
	fetched, err := w.create(options{Template: "fetched"}).ReadFile(w.Context(), "/a")
	w.equal([]any{string(fetched), err}, []any{"changed", nil})
	w.buildFails(fetch("--checksum=sha256:"+strings.Repeat("0", 64), "/a"), "line 2: ADD", "its checksum is")
	w.buildFails(fetch("", "/away"), "line 2: ADD", "refused by the loopback range")
}

// testImageDefaults compares the command, which takes them, with the SDKs' builder.
func testImageDefaults(w world) {
	const look = "echo $(id -u) $PWD"
	image := w.pushConfigured()
	w.contains(w.build("own", "--image", image), "Left out the image's ENTRYPOINT 'httpd'")
	w.equal(w.create(options{Template: "own"}).login(look), "7 /srv")

	build, err := w.client.StartBuild(w.Context(), skerry.TemplateBuild{
		NewBuild: api.NewBuild{Name: "own"},
		Recipe: api.Recipe{FromImage: image, Steps: []api.Step{
			{Type: "WORKDIR", Args: []string{"made"}},
			{Type: "RUN", Args: []string{"cd ..; rmdir made"}},
		}},
	})
	w.check(err)
	w.check(w.client.FollowBuild(w.Context(), "own", build.BuildID, nil))
	w.contains(w.skerry("template", "logs", "own"), "Left out the image's USER 7:8", "Left out the image's WORKDIR /srv")
	w.equal(w.create(options{Template: "own"}).login(look), "1000 /home/user/made")
}
