//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestTemplates(t *testing.T) {
	t.Parallel()
	mirror := startMirrored(t)
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=0", "--egress-allow=127.0.0.1/32", mirror.flag())
	image := w.startRegistry()
	w.env["SKERRY_REGISTRY_PASSWORD"], w.env["SMALL_IMAGE"] = registryPassword, image
	w.run("registries", func(w world) { testRegistries(w, image) })
	w.run("an image goes only where it is used", testImageOnDemand)
	w.run("a Dockerfile", func(w world) { testDockerfile(w, image) })
	w.run("several stages", func(w world) { testStages(w, image) })
	w.run("an image's defaults", testImageDefaults)
	w.run("archives", testArchives)
	w.run("a layer on the stock image", testLayerOnTheStockImage)
	w.run("common lower layers", testCommonLowerLayers)
	w.run("common steps", testCommonSteps)
	w.run("capabilities and FIFOs", testCapabilitiesAndFIFOs)
	w.run("files stay in their destination", testCopyStaysInside)
	w.run("failures", testFailedBuilds)
	w.run("the queue", testQueuedBuilds)
	w.run("creates from images", func(w world) { testCreatesFromImages(w, mirror, image) })
	w.run("sizes on a create", testSizesOnACreate)
	w.run("tenants are apart", testTemplatesOfTenants)
	w.run("sandboxes outlive their template", testDeletedTemplate)
	w.run("official SDKs", testTemplatesBySDK)
	w.run("without the extra images", testWithoutExtraImages)
}

// build returns the log of a build that has to succeed.
func (w world) build(name string, args ...string) string {
	w.Helper()
	built := w.invoke("", append([]string{"template", "build", name}, args...)...)
	if built.code != 0 {
		w.Fatal(built.stderr)
	}
	return built.stderr
}

func (w world) buildFails(args []string, parts ...string) {
	w.Helper()
	built := w.invoke("", append([]string{"template", "build"}, args...)...)
	w.contains(built.stderr, parts...)
	w.equal(built.code, 1)
}

// dockerfile returns a new context.
func (w world) dockerfile(lines ...string) string {
	return filepath.Dir(w.putFile(w.TempDir(), "Dockerfile", strings.Join(lines, "\n")))
}

// asSDKs is how they start a command.
func asSDKs(command string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.Config{Cmd: "/bin/bash", Args: []string{"-l", "-c", command}}}
}

func (b box) login(command string) string {
	b.w.Helper()
	output, err := b.tryStart(asSDKs(command))
	b.w.check(err)
	return output
}

func (w world) images(region string) []string {
	return slices.DeleteFunc(w.stored(region, "snapshots"), func(name string) bool {
		return !strings.Contains(name, "image-")
	})
}

func testRegistries(w world, image string) {
	w.buildFails([]string{"small", "--image", image}, "the registry refuses")
	w.buildFails([]string{"small", "--image", image, "--username=somebody"}, "the registry refuses")
	w.buildFails([]string{"small", "--image", image + "0", "--username", registryUser}, "MANIFEST_UNKNOWN")
	_, err := w.tryCreate(options{Template: "small"})
	w.refused(err, http.StatusNotFound, "no build that is ready")

	// A tenant reaches no more by naming a registry than its sandboxes do.
	closed, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)})
	w.check(err)
	defer closed.Close()
	w.buildFails([]string{"small", "--image", closed.Addr().String() + "/any"}, "refused by the loopback range")
	w.check(closed.SetDeadline(time.Now().Add(10 * time.Millisecond)))
	_, err = closed.Accept()
	w.equal(errors.Is(err, os.ErrDeadlineExceeded), true)

	log := w.build("small", "--image", image, "--username", registryUser)
	b := w.create(options{Template: "small"})
	w.equal(b.login("echo $(whoami) $PWD $FROM_IMAGE $(tool) $(cat /kept /gone 2>/dev/null) $(stat -c %a /tmp)"),
		"user /home/user yes tool new 1777")
	cell, err := b.tryPython("1")
	w.check(err)
	w.contains(fmt.Sprint(cell.Error), "python3")
	for name, text := range w.logs() {
		w.lacks(name+text+log, registryPassword)
	}
	// Layers that the node has are no way around the password.
	w.buildFails([]string{"small", "--image", image}, "the registry refuses")
}

// testImageOnDemand needs the template small, and no other.
func testImageOnDemand(w world) {
	w.equal([]int{len(w.images("sjc")), len(w.images("fra"))}, []int{1, 0})
	w.eventually("the nearest region has fetched it", func() bool {
		b := w.create(options{Template: "small", Location: paris})
		w.equal(b.login("cat /kept"), "new")
		w.check(b.Kill(w.Context()))
		return b.Region == "fra"
	})
}

func testDockerfile(w world, image string) {
	dir := w.dockerfile(
		"ARG IMAGE", "FROM $IMAGE", "ARG TOKEN=none",
		`ENV SITE=/srv/www PATH="/srv/bin:$PATH" QUOTED='$5 "off"'`,
		"WORKDIR $SITE",
		"RUN head -c 9 /dev/urandom | base64 >nonce && ln nonce twin && mv /image/bin /srv/bin && rm /kept && "+
			"(sleep 1000 &) && echo token $TOKEN",
		"COPY --chown=7:8 --chmod=640 site/ ./",
		"USER app",
		`CMD ["httpd", "-f", "-p", "8080"]`,
		"HEALTHCHECK CMD wget -qO /dev/null localhost:8080/nonce")
	w.check(os.Mkdir(filepath.Join(dir, "site"), 0o755))
	w.putFile(dir, "site/a page", "one")
	w.putFile(dir, "site/private.key", "x")
	w.putFile(dir, ".dockerignore", "**/*.key")
	flags := []string{dir, "--username", registryUser, "--build-arg", "IMAGE=" + image, "--build-arg", "TOKEN=it's $x"}
	w.contains(w.build("site", append(flags, "--cpus=1", "--memory-mb=256", "--disk-mb=32", "--pool=1")...),
		"token it's $x")

	b := w.create(options{Template: "site", Location: paris, Metadata: map[string]string{api.MetadataRegions: "fra"}})
	w.equal([]any{b.TemplateID, b.Region, b.CPUCount, b.MemoryMB, b.DiskSizeMB}, []any{"site", "fra", 1, 256, 32})
	w.equal(b.login(`echo $(whoami) $PWD $(tool) "$QUOTED" ${TOKEN-unset} $(ls) $(stat -c '%u:%g %a' 'a page') `+
		`$(stat -c %h twin) $(ls -d /kept /image/* 2>/dev/null) $(pidof sleep)`),
		`app /srv/www tool $5 "off" unset a page nonce twin 7:8 640 2`)
	w.contains(b.login("dd if=/dev/zero of=/tmp/big bs=1M count=40 2>&1; true"), "No space left")
	nonce := b.login("wget -qO- localhost:8080/nonce")
	w.eventually("each region has a warm sandbox", func() bool {
		opts := options{Template: "site", Location: seattle}
		near := w.create(opts)
		opts.Location = paris
		return near.FromPool && w.create(opts).FromPool
	})

	w.putFile(dir, "site/a page", "two")
	log := w.build("site", append(flags, "--tag=default,v2")...)
	w.contains(log, "CACHED [5/", "\n[6/")
	w.equal(w.create(options{Template: "SITE:v2"}).login("cat nonce; stat -c %s 'a page'"), nonce+"\n3")
	w.lacks(w.build("site:fresh", append(flags, "--no-cache")...), "CACHED")
	w.lacks(w.create(options{Template: "site:fresh"}).login("cat nonce"), nonce)
	w.equal(w.create(options{Template: "site"}).login("cat nonce"), nonce)
	_, err := w.tryCreate(options{Template: "site:v3"})
	w.refused(err, http.StatusNotFound, "default, fresh, v2")

	// What starts from it has its settings, and its start command.
	w.build("bigger", "--from=site", "--memory-mb=512")
	w.build("derived", w.dockerfile("FROM template/site:v2", "USER root", "RUN echo more >>nonce"))
	w.equal(w.create(options{Template: "bigger"}).login("wget -qO- localhost:8080/nonce"), nonce)
	w.equal(w.create(options{Template: "derived"}).login("wget -qO- localhost:8080/nonce"), nonce+"\nmore")
	w.contains(w.skerry("template", "list"), "bigger", "derived", api.TemplateInterpreter)
	w.contains(w.skerry("template", "logs", "derived"), "RUN echo more", "Build finished")
}

func testArchives(w world) {
	image := w.smallImage()
	for _, file := range []string{w.saved(image), w.laidOut(image)} {
		w.build("archived", "--archive", file)
		w.equal(w.create(options{Template: "archived"}).login("echo $(tool) $(cat /kept /gone 2>/dev/null)"), "tool new")
	}
	file := func(entries ...string) string { return w.putFile(w.TempDir(), "root.tar", string(w.tarOf(entries...))) }
	// Links to the host's files lead to the image's own.
	host := w.TempDir()
	escapes := []string{"out->" + host, "out/planted=1", "up->../../../../../.." + host, "up/too=2"}
	w.build("archived", "--archive", file(append(w.busyBox(), escapes...)...))
	w.equal(w.create(options{Template: "archived"}).login("cat "+host+"/*"), "12")
	left, err := os.ReadDir(host)
	w.check(err)
	w.equal(len(left), 0)

	w.buildFails([]string{"archived", "--archive", file("bin/a=1", "../../planted=1")}, "outside the image")
	w.buildFails([]string{"archived", "--archive", w.putFile(w.TempDir(), "text", "no archive")},
		"not a whole tar archive")
	w.buildFails([]string{"archived", "--archive", w.saved(w.imageOf("riscv64", w.busyBox()))}, "it is for linux/riscv64")

	w.contains(w.build("bare", "--archive", w.saved(w.imageOf(goruntime.GOARCH, []string{"data=1"}))),
		"neither /bin/bash nor /bin/sh")
	_, err = w.create(options{Template: "bare"}).tryStart(asSDKs("true"))
	w.contains(fmt.Sprint(err), "neither /bin/bash nor /bin/sh")
	w.buildFails([]string{"barer", w.dockerfile("FROM template/bare", "RUN true")},
		"has no program /bin/sh", "line 2")
}

func testCopyStaysInside(w world) {
	for want, entries := range map[string][]string{
		"outside the files":  {"../planted=1"},
		"path escapes":       {"out->/etc", "out/planted=1"},
		"not among them":     {"planted=>../etc/passwd"},
		"no file matches":    {},
		"escapes from paren": {"up->..", "up/planted=1"},
	} {
		hash := strings.ReplaceAll(want, " ", "-")
		build, err := w.client.StartBuild(w.Context(), skerry.TemplateBuild{
			NewBuild: api.NewBuild{Name: "copied"},
			Recipe: api.Recipe{
				FromTemplate: "small",
				Steps:        []api.Step{{Type: "COPY", Args: []string{".", "/app"}, FilesHash: hash}},
			},
			Files: map[string]func(io.Writer) error{hash: func(to io.Writer) error {
				_, err := to.Write(w.tarOf(entries...))
				return err
			}},
		})
		w.check(err)
		failure, _ := errors.AsType[*skerry.BuildError](w.client.FollowBuild(w.Context(), "copied", build.BuildID, nil))
		w.equal(failure != nil && failure.Step == "1" && strings.Contains(failure.Message, want), true)
	}
	const forged = "/templates/copied/files/abc?tenant=default&build=x&expires=9999999999&signature=00"
	w.equal(w.http("PUT", forged, "x", "X-API-Key: ").status, http.StatusUnauthorized)
}

func testFailedBuilds(w world) {
	from := "FROM template/small"
	w.buildFails([]string{"small", w.dockerfile(from, "", "RUN echo \"it\"s broken >&2; exit 3")},
		"its broken", "exit status 3", "line 3")
	w.buildFails([]string{"small", "--from=small", "--start-cmd=echo no port; exit 4", "--ready-cmd=false"},
		"no port", "the start command failed")
	w.buildFails([]string{"small", "--from=none"}, `"none" was not found`)
	w.buildFails([]string{"base", "--from=small"}, "operator's templates")
	w.buildFails([]string{"small", "--from=small", "--memory-mb=1"}, "memory in MB must be")
	w.buildFails([]string{"small", "--from=small", "--pool=33"}, "at most 32 sandboxes")
	w.equal(w.create(options{Template: "small"}).login("cat /kept"), "new")

	slow := func(then string) (ended chan error) {
		build, err := w.client.StartBuild(w.Context(), skerry.TemplateBuild{
			NewBuild: api.NewBuild{Name: "slow"},
			Recipe: api.Recipe{
				FromTemplate: "small",
				Steps:        []api.Step{{Type: "RUN", Args: []string{"echo running; " + then}}},
			},
		})
		w.check(err)
		running := make(chan struct{})
		ended = make(chan error, 1)
		go func() {
			ended <- w.client.FollowBuild(w.Context(), "slow", build.BuildID, func(line api.BuildLogLine) {
				if line.Message == "running" {
					close(running)
				}
			})
		}()
		select {
		case <-running:
		case err := <-ended:
			w.Fatal(err)
		}
		return ended
	}
	ended := slow("sleep 1000")
	w.check(w.client.DeleteTemplate(w.Context(), "slow"))
	w.refused(<-ended, http.StatusNotFound)
	w.eventually("its step has been ended", func() bool {
		logs, _ := filepath.Glob(filepath.Join(w.dir, "sjc-node-1", "builds", "logs", "*"))
		return slices.ContainsFunc(logs, func(file string) bool {
			return strings.Contains(w.fileText(file), "the template was deleted")
		})
	})

	// The next leader sees it through.
	ended = slow("sleep 1; echo whole >note")
	w.signal(syscall.SIGKILL, "sjc-scheduler")
	w.restart("sjc-scheduler")
	w.check(<-ended)
	w.equal(w.create(options{Template: "slow"}).login("cat note"), "whole")
}

// asTenant is newKey, for commands too.
func (w world) asTenant(name string) world {
	tenant, key := w.newKey("--tenant=" + name)
	tenant.env = maps.Clone(w.env)
	tenant.env["E2B_API_KEY"] = key.Secret
	return tenant
}

func testTemplatesOfTenants(w world) {
	other := w.asTenant("other")
	_, err := other.tryCreate(options{Template: "small"})
	w.refused(err, http.StatusNotFound)
	w.refused(other.client.DeleteTemplate(w.Context(), "default/small"), http.StatusNotFound)
	w.refused(other.client.DeleteTemplate(w.Context(), api.TemplateBase), http.StatusForbidden)
	other.buildFails([]string{"mine", "--from=small"}, "was not found")

	// The same name, files and steps, and nothing from the first one's cache.
	file := w.saved(w.smallImage())
	dir := w.dockerfile("FROM template/archived", "RUN echo 1 >/one")
	for _, tenant := range []world{w, other} {
		tenant.build("archived", "--archive", file)
		tenant.lacks(tenant.build("stepped", dir), "CACHED")
	}
	for _, name := range []string{"archived", "stepped"} {
		w.check(other.client.DeleteTemplate(w.Context(), name))
	}
	w.equal(w.create(options{Template: "stepped"}).login("cat /one"), "1")
}

func testDeletedTemplate(w world) {
	w.build("doomed", w.dockerfile("FROM template/small", "RUN echo built >/note"))
	paused := w.create(options{Template: "doomed", Timeout: time.Hour})
	running := w.create(options{Template: "doomed", Timeout: time.Hour})
	paused.pause()
	templates, err := w.client.UsableTemplates(w.Context())
	w.check(err)
	for _, template := range templates {
		if !template.IsDefault {
			w.check(w.client.DeleteTemplate(w.Context(), template.TemplateID))
		}
	}
	w.eventually("only the image in use is left", func() bool {
		return len(w.images("sjc")) == 1 && len(w.images("fra")) == 0
	})
	w.signal(syscall.SIGKILL, "sjc-node") // which empties its cache
	w.restart("sjc-node")
	w.awaitHealthy("sjc")

	w.equal(paused.resume().login("cat /note"), "built")
	w.check(paused.Kill(w.Context()))
	child := running.fork(1)[0]
	w.equal(child.login("cat /note"), "built")
	w.check(child.Kill(w.Context()))
	_, err = running.Migrate(w.Context(), "fra")
	w.check(err)
	w.equal(running.login("cat /note"), "built")
	w.check(running.Kill(w.Context()))
	for _, region := range []string{"sjc", "fra"} {
		w.eventually(region+" has freed every image", func() bool { return len(w.inStore(region)) == 0 })
	}
}

// testTemplatesBySDK builds on the stock image, which it spares the trip to another region.
func testTemplatesBySDK(w world) {
	w.skerry("tenants", "set", "local", "--regions=sjc")
	local := w.asTenant("local").checkedByOpenAPI("E2B_API_URL")
	w.Log(local.exec(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "python/templates.py"))
	local.javascript("js/templates.test.cjs")
	w.equal(len(w.images("fra")), 0)

	// Its templates follow it to another region.
	for _, name := range []string{"science", "copies"} {
		w.check(local.client.DeleteTemplate(w.Context(), name))
	}
	w.skerry("tenants", "set", "local", "--regions=fra")
	w.equal(local.create(options{Template: "from-js"}).login("cat app/*"), "copied")
}
