package work

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/gitsync"
)

const (
	// cacheLife is how long after a project was sent whole its snapshots are used. It bounds the
	// age of their image, and what abandoned projects take of the store.
	cacheLife = 14 * 24 * time.Hour
	// maxCached leaves a tenant most of its snapshots.
	maxCached = 100
)

// cachedName has a project, a key, the time of the first snapshot of this line, and the sandbox's ID.
var cachedName = regexp.MustCompile(`^skerry-work-([0-9a-f]{16})-([0-9a-f]{16})-(\d{1,18})-\w+$`)

// A cached is a snapshot of a sandbox that has been sent a project, and has run nothing. No run changes
// one, so runs can share it at once, and none finds what another's command did.
type cached struct {
	id, project, key string
	began            time.Time
}

// projectID is the same for all runs in one working tree.
func projectID(p gitsync.Project) string {
	host, _ := os.Hostname() // a sandbox says what it has, so a shared ID does no harm
	return digest(host, p.Root)
}

func digest(parts ...any) string {
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%#v", parts)))
}

// listCached returns the tenant's, newest first.
func listCached(ctx context.Context, client *skerry.Client) (all []cached, _ error) {
	for snapshot, err := range client.Snapshots(ctx, "") {
		if err != nil {
			return nil, err
		}
		for _, name := range snapshot.Names {
			if match := cachedName.FindStringSubmatch(name); match != nil {
				began, _ := strconv.ParseInt(match[3], 10, 64) // the pattern has checked it
				all = append(all, cached{snapshot.SnapshotID, match[1], match[2], time.Unix(began, 0)})
			}
		}
	}
	return all, nil
}

// A cache has the snapshots of one project in one kind of sandbox.
type cache struct {
	client       *skerry.Client
	project, key string
	all          []cached
}

// openCache takes a new sandbox of the kind that the user has asked for, since only a create says which
// template, size and region that is. A new build of the template, or a moved tag, gives another key.
// source is the template as the user has named it, perhaps with a tag.
func openCache(
	ctx context.Context, client *skerry.Client, project, source string, model *skerry.Sandbox,
) (*cache, error) {
	template, err := client.TemplateBuilds(ctx, model.TemplateID)
	if err != nil && skerry.StatusOf(err) != http.StatusNotFound { // the ID of a snapshot, which never changes
		return nil, err
	}
	var builds []string
	for _, build := range template.Builds {
		if build.FinishedAt != nil && build.FinishedAt.After(model.StartedAt) {
			return nil, errors.New("the template has just been built again")
		}
		if build.Status == api.BuildReady {
			builds = append(builds, build.BuildID+" "+strings.Join(build.Tags, " "))
		}
	}
	all, err := listCached(ctx, client)
	if err != nil {
		return nil, err
	}
	key := digest(gitsync.ManifestFormat, source, model.TemplateID, builds, model.CPUCount, model.MemoryMB,
		model.DiskSizeMB, model.Region, model.Runtime, model.Metadata[api.MetadataRegions])
	return &cache{client, project, key, all}, nil
}

func (c *cache) owns(s cached) bool { return s.project == c.project && s.key == c.key }

func (s cached) hasExpired() bool { return time.Since(s.began) > cacheLife }

// newest returns the zero value if there is none.
func (c *cache) newest() cached {
	for _, s := range c.all {
		if c.owns(s) && !s.hasExpired() {
			return s
		}
	}
	return cached{}
}

// save replaces the project's snapshots by one of a sandbox, and removes those that are too old or too many.
// from is the snapshot that the sandbox started from, or the zero value.
func (c *cache) save(ctx context.Context, sandbox *skerry.Sandbox, from cached) error {
	began := cmp.Or(from.began, time.Now())
	name := fmt.Sprintf("skerry-work-%s-%s-%d-%s", c.project, c.key, began.Unix(), sandbox.SandboxID)
	_, saveErr := sandbox.Snapshot(ctx, skerry.SnapshotOptions{Name: name})
	kept := 1
	var failures []error
	for _, s := range c.all {
		if isReplaced := saveErr == nil && c.owns(s); isReplaced || s.hasExpired() || kept >= maxCached {
			failures = append(failures, deleteCached(ctx, c.client, s))
		} else {
			kept++
		}
	}
	return cmp.Or(saveErr, errors.Join(failures...))
}

func deleteCached(ctx context.Context, client *skerry.Client, s cached) error {
	if err := client.DeleteSnapshot(ctx, s.id); skerry.StatusOf(err) != http.StatusNotFound { // another run was first
		return err
	}
	return nil
}

// Forget deletes the snapshots that have a project, and returns how many there were.
func Forget(ctx context.Context, client *skerry.Client, p gitsync.Project) (count int, _ error) {
	all, err := listCached(ctx, client)
	for _, s := range all {
		if s.project == projectID(p) {
			err = errors.Join(err, deleteCached(ctx, client, s))
			count++
		}
	}
	return count, err
}
