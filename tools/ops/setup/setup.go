// Package setup prepares what Skerry's packages leave out: the root images and the
// guest kernel, which it builds; Firecracker and a GeoIP database, which it downloads;
// and bundles, which carry them all to other hosts.
package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/tools/server/assets"
)

// MicroVMs reports whether there is a guest kernel for this architecture.
const MicroVMs = runtime.GOARCH == "amd64"

// Beside its own files, a part may have these.
const (
	versionFile = "VERSION"
	recipeFile  = "RECIPE" // a hash of what it was built from
)

// Config says what to prepare.
type Config struct {
	Lib assets.Dir
	// Bundle, if not empty, is installed first. Export is written last.
	Bundle, Export string
	// Images builds the root image and the guest kernel if they are missing. Rebuild builds them in any case.
	Images, Rebuild bool
	// Extras are the extra images that those two, and Export, apply to as well.
	Extras  []assets.Part
	Mirrors Mirrors

	Firecracker        bool
	FirecrackerVersion string
	// FirecrackerSHA256, if not empty, has to agree with the published checksum.
	FirecrackerSHA256 string
	GeoIP             bool

	// NoRoot says why an ordinary user has not become root of a user namespace, as a build needs.
	NoRoot error

	// Progress is told what is going on.
	Progress io.Writer
}

// Status describes a part.
type Status struct {
	Part    assets.Part `json:"part"`
	Ready   bool        `json:"ready"`
	Changed bool        `json:"changed"`
	Version string      `json:"version,omitempty"`
	Path    string      `json:"path,omitempty"`
	Note    string      `json:"note,omitempty"`
}

// Check finds a bad Config before anything is asked or changed.
func (c *Config) Check() error {
	switch {
	case c.Bundle != "" && c.Rebuild:
		return errors.New("--bundle and --rebuild both replace the image; use one")
	case c.Firecracker && !MicroVMs:
		return fmt.Errorf("there is no guest kernel for microVMs on %s, so Firecracker would be of no use", runtime.GOARCH)
	}
	return errors.Join(c.checkFirecracker(), c.Mirrors.check())
}

// job is one run.
type job struct {
	Config
	now      time.Time
	assetDir *assetDir // nil until something has to change
	changed  []assets.Part
}

// Run does what cfg asks for, and then describes every part. A download that fails does
// not stop the rest. Whatever fails, each part is either as it was, or wholly new.
func Run(ctx context.Context, cfg Config) ([]Status, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	j := &job{Config: cfg, now: time.Now().UTC()}
	err := j.run(ctx)
	if j.assetDir != nil {
		err = errors.Join(err, j.assetDir.close())
	}
	if ctx.Err() != nil && err != nil {
		err = fmt.Errorf("%w; run `skerry setup` again to do the rest", context.Cause(ctx))
	}
	var all []Status
	for _, part := range assets.Parts {
		all = append(all, j.status(part))
	}
	return all, err
}

// partsToBuild returns none when a bundle brings the parts.
func (j *job) partsToBuild(buildable []assets.Part) (parts []assets.Part) {
	if j.Bundle != "" {
		return nil
	}
	for _, part := range buildable {
		if j.Rebuild || (j.Images && !j.Lib.Has(part)) {
			parts = append(parts, part)
		}
	}
	return parts
}

func (j *job) run(ctx context.Context) error {
	essential := []assets.Part{assets.Image}
	if MicroVMs {
		essential = []assets.Part{assets.Kernel, assets.Image}
	}
	missing, extras := j.partsToBuild(essential), j.partsToBuild(j.Extras)
	if j.Bundle != "" || j.Firecracker || j.GeoIP || missing != nil || extras != nil {
		var err error
		if j.assetDir, err = openAssetDir(assets.Prepared()); err != nil {
			return err
		}
	}
	if j.Bundle != "" {
		if err := j.importBundle(ctx); err != nil {
			return fmt.Errorf("bundle %s: %w", j.Bundle, err)
		}
	}
	var errs []error
	step := func(wanted bool, what string, do func(context.Context) error) {
		if !wanted {
			return
		}
		if err := do(ctx); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", what, err))
		}
	}
	step(j.Firecracker, "downloading Firecracker", j.downloadFirecracker)
	step(j.GeoIP, "downloading DB-IP City Lite", j.downloadGeoIP)
	step(missing != nil, "building the images", func(ctx context.Context) error { return j.build(ctx, missing) })
	// Apart, so that a host can run sandboxes even if these fail or are interrupted.
	step(extras != nil && j.Lib.Has(assets.Image) && ctx.Err() == nil, "building the extra images",
		func(ctx context.Context) error { return j.build(ctx, extras) })
	step(j.Export != "" && errs == nil, "writing "+j.Export, j.exportBundle)
	return errors.Join(errs...)
}

// mayReplace refuses to prepare a part that nothing would then use.
func (j *job) mayReplace(part assets.Part) error {
	if j.Lib.Overrides(part) {
		return fmt.Errorf("%s would still be used in place of a new one; remove it first", j.Lib.Folder(part))
	}
	return nil
}

func (j *job) commit(part assets.Part, staged string) error {
	if err := j.assetDir.commit(part, staged); err != nil {
		return err
	}
	j.changed = append(j.changed, part)
	return nil
}

func (j *job) say(format string, args ...any) { fmt.Fprintf(j.Progress, format+"\n", args...) }

// label returns the text of one of a part's small files, or "" unless the part is whole.
func (j *job) label(part assets.Part, name string) string {
	if !j.Lib.Has(part) {
		return ""
	}
	text, _ := os.ReadFile(j.Lib.File(part, name))
	return strings.TrimSpace(string(text))
}

func (j *job) status(part assets.Part) Status {
	s := Status{
		Part:    part,
		Ready:   j.Lib.Has(part),
		Changed: slices.Contains(j.changed, part),
		Version: j.label(part, versionFile),
	}
	if !s.Ready {
		switch {
		case !MicroVMs && (part == assets.Kernel || part == assets.Firecracker):
			s.Note = "microVMs need amd64"
		case part == assets.Firecracker:
			s.Note = "for microVMs, unless it is on PATH: skerry setup --download-firecracker"
		case part == assets.GeoIP:
			s.Note = "to route by address: skerry setup --download-geoip"
		case part.IsExtra():
			s.Note = "an extra image for a node: skerry setup"
		default:
			s.Note = "for a node: skerry setup"
		}
		return s
	}
	s.Path = j.Lib.Folder(part)
	if part == assets.GeoIP {
		s.Note = attribution
	} else if j.hasOtherRecipe(part) {
		s.Note = "from another release's recipe; for this one's: skerry setup --rebuild"
	}
	return s
}

// hasOtherRecipe reports whether a part was built from another recipe than this release's.
func (j *job) hasOtherRecipe(part assets.Part) bool {
	built := j.label(part, recipeFile)
	if built == "" {
		return false
	}
	current, err := j.hashRecipe(part)
	return err == nil && current != built
}
