package setup

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/tools/server/assets"
)

// GeoIPMirror is where DB-IP publishes its free databases, each month.
const GeoIPMirror = "https://download.db-ip.com/free"

const (
	attribution = "IP Geolocation by DB-IP (https://db-ip.com), under CC BY 4.0"
	licenceText = attribution + ".\nThe licence: https://creativecommons.org/licenses/by/4.0/\n" +
		"A page that shows or uses results from this database has to link to DB-IP."

	maxDatabaseBytes = 1 << 30
)

func (j *job) downloadGeoIP(ctx context.Context) (err error) {
	const month = "2006-01"
	// Early in a month, its database may not have been published yet.
	lastMonth := j.now.AddDate(0, 0, -j.now.Day())
	for _, version := range []string{j.now.Format(month), lastMonth.Format(month)} {
		if j.label(assets.GeoIP, versionFile) >= version {
			return nil
		}
		if err := j.mayReplace(assets.GeoIP); err != nil {
			return err
		}
		j.say("Downloading DB-IP City Lite of %s", version)
		var packed download
		packed, err = j.download(ctx, maxDatabaseBytes, j.Mirrors.GeoIP, "dbip-city-lite-"+version+".mmdb.gz")
		if err == nil {
			return j.installGeoIP(packed.path, version)
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("there is none for this month or the last: %w", err)
}

// installGeoIP has no published checksum to check. It relies on gzip's own, and on opening the database.
func (j *job) installGeoIP(packed, version string) error {
	staged, err := j.assetDir.stage()
	if err != nil {
		return err
	}
	f, err := os.Open(packed)
	if err != nil {
		return err
	}
	defer f.Close()
	path := filepath.Join(staged, assets.GeoIPFile)
	unzipped, err := gzip.NewReader(f)
	if err == nil {
		err = writeFile(path, 0o644, unzipped, maxDatabaseBytes)
	}
	if err != nil {
		return fmt.Errorf("unpacking %s: %w", filepath.Base(packed), err)
	}
	if _, err := geo.OpenDatabase(path); err != nil {
		return err
	}
	if err := writeText(staged, versionFile, version); err != nil {
		return err
	}
	if err := writeText(staged, "ATTRIBUTION", licenceText); err != nil {
		return err
	}
	return j.commit(assets.GeoIP, staged)
}
