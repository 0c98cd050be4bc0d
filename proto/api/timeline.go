package api

import (
	"fmt"
	"strings"
)

const (
	// MetadataTimeline is "on" for a sandbox that has a timeline.
	MetadataTimeline = "skerry.timeline"
	// HeaderStep comes with a timeline's steps. It has the step that the sandbox's state follows.
	HeaderStep = "Skerry-Step"
	// MaxTimelinePage is the most steps on a page, and the number if no limit is given.
	MaxTimelinePage = 2000
)

// Rewind is the body of a rewind.
type Rewind struct {
	Step *int64 `json:"step"`
}

// HasTimeline reads skerry.timeline.
func HasTimeline(metadata map[string]string) (bool, error) {
	text, ok := metadata[MetadataTimeline]
	switch word := strings.ToLower(strings.TrimSpace(text)); {
	case !ok, word == "off":
		return false, nil
	case word == "on":
		return true, nil
	}
	return false, fmt.Errorf("%s must be on or off, not %.40q", MetadataTimeline, text)
}

// NoSuchStep is the message of the 404 for a step that a timeline lacks.
func NoSuchStep(step uint64) string {
	if step == 0 {
		return "step 0 is only the state before the first step, to rewind to or to fork from"
	}
	return fmt.Sprintf("the sandbox's timeline has no step %d; list the timeline to see its steps", step)
}
