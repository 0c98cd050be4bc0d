//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/mod/semver"

	"skerry.dev/skerry/proto/dockerfile"
	"skerry.dev/skerry/proto/e2b/processpb"
)

// addedBySkerry are the files that make an image a sandbox's. They may differ from Buildah's, and so
// may what is in the first few. A directory that only holds them may be missing there.
var (
	treesAddedBySkerry = []string{"/.skerry", "/dev", "/proc", "/sys", "/home/user", "/etc/skerry", "/tmp/.X11-unix"}
	filesAddedBySkerry = []string{
		"/tmp", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf", "/etc/sudoers.d/user",
		"/etc/mtab", "/etc/profile.d/00-skerry-path.sh",
		"/etc/ssl/certs/ca-certificates.crt", "/usr/local/share/ca-certificates/skerry.crt",
	}
	// userTables have to start with what Buildah's have.
	userTables = []string{"/etc/passwd", "/etc/group", "/etc/shadow"}
)

// TestDockerfilesAgainstBuildah builds each folder of $DOCKERFILES with both, and compares every
// file's type, mode, owner, target, capabilities and contents. docs/dockerfiles.md says how to use it.
func TestDockerfilesAgainstBuildah(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0", "--egress-allow=127.0.0.1/32")
	corpus := cmp.Or(os.Getenv("DOCKERFILES"), filepath.Join("testdata", "dockerfiles"))
	c := &comparer{corpus: corpus, registry: w.startOpenRegistry(), storage: t.TempDir()}
	c.lister = filepath.Join(t.TempDir(), "listfiles")
	goCache := cmp.Or(os.Getenv("GOCACHE"), filepath.Join(userCache, "go-build"))
	w.exec("env", "CGO_ENABLED=0", "GOCACHE="+goCache, "go", "build", "-trimpath", "-o", c.lister, "./testdata/listfiles")

	files, err := filepath.Glob(filepath.Join(corpus, "*", "Dockerfile"))
	w.check(err)
	w.equal(len(files) > 0, true)
	for _, file := range files {
		w.run(filepath.Base(filepath.Dir(file)), func(w world) { c.compare(w, filepath.Dir(file)) })
	}
}

type comparer struct {
	corpus, registry, storage, lister string
}

func (c *comparer) buildah(w world, args ...string) string {
	w.Helper()
	return strings.TrimSpace(w.exec("env", append([]string{
		"TMPDIR=" + c.storage, cmp.Or(os.Getenv("BUILDAH"), "buildah"), // its cache mounts go there
		"--root", c.storage + "/root", "--runroot", c.storage + "/run", "--storage-driver=vfs",
	}, args...)...))
}

// readSettings returns the lines of a context's .compare, by their first words.
func readSettings(w world, dir string) map[string][]string {
	text, err := os.ReadFile(filepath.Join(dir, ".compare"))
	if !errors.Is(err, fs.ErrNotExist) {
		w.check(err)
	}
	settings := map[string][]string{}
	for line := range strings.Lines(string(text)) {
		word, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[word] = append(settings[word], rest)
	}
	return settings
}

func (c *comparer) compare(w world, original string) {
	settings := readSettings(w, original)
	version := strings.Fields(c.buildah(w, "--version"))[2]
	for _, needed := range settings["buildah"] {
		if semver.Compare("v"+version, "v"+needed) < 0 {
			w.Skipf("NOT run, since Buildah %s cannot build it; set BUILDAH to a release from %s on", version, needed)
		}
	}
	dir := filepath.Join(w.TempDir(), "context")
	w.exec("cp", "-a", original, dir)
	for _, script := range settings["prepare"] {
		w.exec("sh", "-ec", `cd "$0"; `+script, dir)
	}
	served := httptest.NewServer(http.FileServer(http.Dir(dir)))
	defer served.Close()
	variables := strings.NewReplacer("$URL", served.URL, "$DIR", dir)
	flags := strings.Fields(variables.Replace(strings.Join(settings["flags"], " ")))
	flags = append(flags, "--file", c.redirect(w, filepath.Join(dir, "Dockerfile"), flags), dir)

	// Skerry goes first, since Buildah 1.28 lets a step write to the context.
	w.build("compared", flags...)
	// Buildah's default limits are above what a container may set, and its runtime needs cgroup v2.
	c.buildah(w, append([]string{
		"build", "--tls-verify=false", "--format=docker", "--tag=built", "--network=none", "--runtime=runc",
		"--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096",
	}, flags...)...)
	defer c.buildah(w, "rmi", "--all", "--force")
	root := c.buildah(w, "mount", c.buildah(w, "from", "built"))
	var theirs, ours map[string]string
	w.check(json.Unmarshal([]byte(w.exec(c.lister, root)), &theirs))

	// The image may have no program that could put the lister in place.
	listing := w.dockerfile("FROM template/compared", "USER 0", "COPY --chmod=755 listfiles /etc/skerry/")
	w.exec("cp", c.lister, listing)
	w.build("listed", listing)
	b := w.create(options{Template: "listed"})
	lister := &processpb.Config{Cmd: "/etc/skerry/listfiles", Args: []string{"/"}}
	output, err := b.tryStart(&processpb.StartRequest{Process: lister})
	w.check(errors.Join(err, json.Unmarshal([]byte(output), &ours)))
	for _, table := range userTables {
		text, _ := os.ReadFile(filepath.Join(root, table)) // there may be none
		if longer, err := b.ReadFile(w.Context(), table); err == nil && bytes.HasPrefix(longer, text) {
			delete(theirs, table)
			delete(ours, table)
		}
	}
	reportDifferences(w, theirs, ours, settings["differs"])
}

// reportDifferences takes lines with a pattern for the files that may differ, and the reason.
func reportDifferences(w world, theirs, ours map[string]string, allowed []string) {
	isUnder := func(name, dir string) bool { return strings.HasPrefix(name+"/", dir+"/") }
	isAllowed := func(name string) bool {
		isOnlyAParent := func(added string) bool { return theirs[name] == "" && isUnder(added, name) }
		return slices.Contains(filesAddedBySkerry, name) ||
			slices.ContainsFunc(treesAddedBySkerry, func(dir string) bool { return isUnder(name, dir) }) ||
			slices.ContainsFunc(slices.Concat(filesAddedBySkerry, treesAddedBySkerry), isOnlyAParent) ||
			isUnder(name, "/root") && theirs["/root"] == ""
	}
	all := maps.Clone(theirs)
	maps.Copy(all, ours)
	same := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		stated := slices.IndexFunc(allowed, func(line string) bool {
			matches, _ := path.Match(strings.Fields(line)[0], name)
			return matches
		})
		switch {
		case theirs[name] == ours[name]:
			same++
		case stated >= 0:
			w.Logf("%s differs, as stated: %s", name, allowed[stated])
		case !isAllowed(name):
			w.Errorf("%s\nBuildah: %s\n Skerry: %s", name, theirs[name], ours[name])
		}
	}
	w.Logf("%d files are the same", same)
}

// redirect returns a copy of a Dockerfile that has no start command, and whose images are all
// stand-ins in the test's own registry.
func (c *comparer) redirect(w world, file string, flags []string) string {
	options := dockerfile.Options{Args: map[string]string{}}
	for _, flag := range flags {
		if arg, ok := strings.CutPrefix(flag, "--build-arg="); ok {
			name, value, _ := strings.Cut(arg, "=")
			options.Args[name] = value
		}
		if target, ok := strings.CutPrefix(flag, "--target="); ok {
			options.Target = target
		}
	}
	parsed, err := dockerfile.Parse(w.fileText(file), options, goruntime.GOARCH)
	w.check(err)
	lines := strings.Split(w.fileText(file), "\n")
	for _, stage := range parsed.Stages {
		uses, err := parsed.Uses(stage)
		w.check(err)
		for i, use := range uses {
			if use.Reference == "" {
				continue
			}
			standIn := c.pushStandIn(w, use.Reference)
			if i == 0 {
				lines[use.Line-1] = strings.TrimSuffix("FROM "+standIn+" AS "+stage.Name, " AS ")
				continue
			}
			before := lines[use.Line-1]
			lines[use.Line-1] = strings.Replace(before, "from="+use.Reference, "from="+standIn, 1)
			if lines[use.Line-1] == before {
				w.Fatalf("line %d has to name %s on its first line, or a public registry would be asked", use.Line, use.Reference)
			}
		}
	}
	// A project's own command would need more than a stand-in has.
	target := parsed.Stages[len(parsed.Stages)-1]
	end := target.Line
	for _, in := range target.Instructions {
		end = max(end, in.Line+len(in.Location())-1)
	}
	lines = slices.Insert(lines, end, "ENTRYPOINT []", "CMD []", "HEALTHCHECK NONE")
	return w.putFile(w.TempDir(), "Dockerfile", strings.Join(lines, "\n"))
}

// pushStandIn takes an image's files from .images/NAME.tar and its configuration from .images/NAME.json,
// where NAME is the last part of its name. Without those, it is BusyBox.
func (c *comparer) pushStandIn(w world, reference string) string {
	wanted, err := name.ParseReference(reference)
	w.check(err)
	base := path.Base(wanted.Context().RepositoryStr())
	own := filepath.Join(c.corpus, ".images", base)
	config := v1.Config{Env: []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}}
	if text, err := os.ReadFile(own + ".json"); err == nil {
		w.check(json.Unmarshal(text, &config))
	}
	if _, err := os.Stat(own + ".tar"); err != nil {
		own = strings.TrimSuffix(w.putFile(w.TempDir(), "busybox.tar", string(w.standInFiles())), ".tar")
	}
	layer, err := tarball.LayerFromFile(own+".tar", tarball.WithCompressionLevel(gzip.NoCompression))
	w.check(err)
	image, err := mutate.Config(w.imageOf(goruntime.GOARCH), config)
	w.check(err)
	image, err = mutate.AppendLayers(image, layer)
	w.check(err)
	standIn, err := name.ParseReference(c.registry + "/" + base)
	w.check(err)
	w.check(remote.Write(standIn, image))
	return standIn.Name()
}
