package directorypb

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"skerry.dev/skerry/proto/api"
)

// Every process holds the whole directory, so it has only a few reports, and small ones.
const (
	MaxDrills      = 20
	maxDrillBytes  = 24 << 10
	maxOpenedDrill = 1 << 20
)

// NewDrill packs a report. Its ID follows from its contents, so that one which is sent
// twice is kept once.
func NewDrill(report api.Drill) (*Drill, error) {
	report.ID = ""
	text, err := json.Marshal(report)
	if err != nil {
		return nil, err
	}
	if len(text) > maxOpenedDrill {
		return nil, fmt.Errorf("a drill's report may have %d bytes, and this has %d", maxOpenedDrill, len(text))
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write(text); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	sum := sha256.Sum256(text)
	return &Drill{Id: hex.EncodeToString(sum[:8]), Report: packed.Bytes()}, nil
}

// Open returns the report, unless a later release has written it.
func (d *Drill) Open() (report api.Drill, _ error) {
	r, err := gzip.NewReader(bytes.NewReader(d.Report))
	if err != nil {
		return report, err
	}
	// A field whose type has changed is skipped, so the version is known even then.
	err = json.NewDecoder(io.LimitReader(r, maxOpenedDrill)).Decode(&report)
	report.ID = d.Id
	if report.Format > api.DrillFormat {
		return report, fmt.Errorf("it has format %d, and this release reads up to %d: run a later release",
			report.Format, api.DrillFormat)
	}
	return report, err
}

// Validate checks that the directory can keep it.
func (d *Drill) Validate() error {
	if d.GetId() == "" {
		return errors.New("a drill's report needs an ID")
	}
	if len(d.Report) > maxDrillBytes {
		return fmt.Errorf("a drill's report may have %d bytes when compressed, and this has %d; use fewer canaries",
			maxDrillBytes, len(d.Report))
	}
	return nil
}

// WithDrill returns the latest reports, oldest first. It does not modify kept.
func WithDrill(kept []*Drill, added *Drill) []*Drill {
	if slices.ContainsFunc(kept, func(d *Drill) bool { return d.Id == added.Id }) {
		return kept
	}
	return slices.Concat(kept[max(0, len(kept)+1-MaxDrills):], []*Drill{added})
}
