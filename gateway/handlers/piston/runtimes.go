package piston

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

// Only a sandbox knows which versions its image has. So one is asked, and its answer kept for a while.

const (
	maxProbes     = 10_000
	probeLifetime = 10 * time.Minute
	probeTime     = 30 * time.Second
)

// versions are by the language's name. They are not modified once they are made.
type versions map[string]*semver.Version

type probe struct {
	versions versions
	at       time.Time
}

func (h *Handlers) listRuntimes(c echo.Context) error {
	installed, isKnown := h.knownVersions(auth.TenantOf(c))
	if !isKnown {
		var err error
		installed, err = h.probeInNewSandbox(c)
		if err != nil {
			return err
		}
	}
	list := []api.PistonRuntime{}
	for _, l := range languages {
		if version := installed[l.name]; version != nil {
			runtime := api.PistonRuntime{Language: l.name, Version: version.String(), Aliases: l.aliases, Runtime: l.runtime}
			list = append(list, runtime)
		}
	}
	return c.JSON(http.StatusOK, list)
}

func (h *Handlers) knownVersions(tenant string) (versions, bool) {
	last, ok := h.probes.Get(tenant)
	return last.versions, ok && time.Since(last.at) < probeLifetime
}

func (h *Handlers) probeInNewSandbox(c echo.Context) (versions, error) {
	box, err := h.start(c, probeTime)
	if err != nil {
		return nil, err
	}
	defer box.kill()
	return h.probeVersions(c, box)
}

// probeVersions takes a sandbox in which no user's code has run.
func (h *Handlers) probeVersions(c echo.Context, box *sandbox) (versions, error) {
	var script strings.Builder
	for _, l := range languages {
		fmt.Fprintf(&script, "echo; echo '#%s'; %s\n", l.name, l.printVersion)
	}
	stages, err := box.run(guestpb.Batch{Stages: []guestpb.Stage{{
		Args:        []string{"/bin/sh", "-c", script.String()},
		WallTime:    probeTime,
		CPUTime:     probeTime,
		OutputBytes: maxOutputBytes,
	}}})
	if err != nil {
		return nil, err
	}
	if stages[0].Exceeded != "" || stages[0].Signal != 0 {
		return nil, api.Errorf(http.StatusServiceUnavailable, "a sandbox was too slow to name its languages; try again")
	}
	found := parseVersions(string(stages[0].Stdout))
	h.probes.Add(auth.TenantOf(c), probe{found, time.Now()})
	return found, nil
}

var versionInText = regexp.MustCompile(`[0-9]+\.[0-9]+\.[0-9]+`)

// parseVersions leaves out a language that has printed none, since the image lacks it.
func parseVersions(output string) versions {
	found := versions{}
	for section := range strings.SplitSeq(output, "\n#") {
		name, text, _ := strings.Cut(section, "\n")
		version, err := semver.NewVersion(versionInText.FindString(text))
		if l := findLanguage(name); l != nil && err == nil {
			found[l.name] = version
		}
	}
	return found
}
