package geo

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/oschwald/geoip2-golang"
)

const (
	reloadInterval = time.Second
	maxFileBytes   = 1 << 30
)

// A Database locates addresses by a MaxMind-format City file. It is safe for
// concurrent use.
type Database struct {
	path   string
	reader atomic.Pointer[geoip2.Reader]
	seen   os.FileInfo // the file as of the last attempt to load it
}

// OpenDatabase loads the file at path.
func OpenDatabase(path string) (*Database, error) {
	d := &Database{path: path}
	if _, err := d.reload(); err != nil {
		return nil, err
	}
	return d, nil
}

// Locate returns false if the address is not listed, or has no coordinates.
func (d *Database) Locate(addr netip.Addr) (Point, bool) {
	city, err := d.reader.Load().City(addr.Unmap().AsSlice())
	if err != nil {
		return Point{}, false
	}
	// The library gives 0,0 for "none". Nobody lives there.
	p := Point{city.Location.Latitude, city.Location.Longitude}
	return p, p != Point{} && p.valid()
}

// Watch reloads the file whenever it changes, until ctx ends. A file that
// cannot be loaded leaves the last good one in use.
func (d *Database) Watch(ctx context.Context, logger *slog.Logger) {
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if loaded, err := d.reload(); err != nil {
			logger.Error("keeping the last good GeoIP database", "error", err)
		} else if loaded {
			logger.Info("reloaded the GeoIP database", "path", d.path)
		}
	}
}

// reload loads the file if it has changed since the last attempt.
func (d *Database) reload() (loaded bool, err error) {
	info, err := os.Stat(d.path)
	if err != nil {
		if d.seen == nil && d.reader.Load() != nil {
			return false, nil // already reported
		}
		d.seen = nil
		return false, fmt.Errorf("GeoIP database: %w", err)
	}
	if d.seen != nil && isUnchanged(d.seen, info) {
		return false, nil
	}
	d.seen = info
	reader, err := read(d.path, info)
	if err != nil {
		return false, fmt.Errorf("GeoIP database %s: %w", d.path, err)
	}
	d.reader.Store(reader)
	return true, nil
}

func isUnchanged(before, now os.FileInfo) bool {
	return os.SameFile(before, now) && before.ModTime().Equal(now.ModTime()) && before.Size() == now.Size()
}

func read(path string, info os.FileInfo) (*geoip2.Reader, error) {
	if !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil, fmt.Errorf("not a regular file of at most %d bytes", maxFileBytes)
	}
	// Read, not mapped: overwriting a mapped file would crash lookups.
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	reader, err := geoip2.FromBytes(data)
	if err != nil {
		return nil, fmt.Errorf("not a MaxMind-format City database: %w", err)
	}
	// The library also accepts Country files, which would locate nobody.
	kind := reader.Metadata().DatabaseType
	for _, part := range []string{"City", "Enterprise", "Location"} {
		if strings.Contains(kind, part) {
			return reader, nil
		}
	}
	return nil, fmt.Errorf("its type %q has no coordinates; use a City database", kind)
}
