package build

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"skerry.dev/skerry/node/build/copier"
	"skerry.dev/skerry/node/rootfs"
)

var urlPassword = regexp.MustCompile(`(://[^/:@\s]*:)[^/@\s]*@`)

func hidePasswords(text string) string { return urlPassword.ReplaceAllString(text, "${1}xxxxx@") }

// download fetches a source of ADD. checksum may be empty. As in Docker, only root may read the file.
func (r *reading) download(address, checksum string) ([]copier.Source, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, fmt.Errorf("the URL is not valid: %w", errors.Unwrap(err))
	}
	if _, err := v1.NewHash(checksum); err != nil && checksum != "" {
		return nil, fmt.Errorf("--checksum takes sha256: and 64 hexadecimal digits, not %.80q", checksum)
	}
	key := fmt.Sprintf("download %s/%s", r.job.recipe.Tenant, digest(address, checksum))
	var contents *blob
	if checksum == "" { // only that could tell that it has not changed
		r.job.neverUnchanged()
	} else if !r.job.forced {
		contents = r.job.blobs.get(r.job.ctx, key)
	}
	modified := time.Unix(0, 0)
	if contents == nil {
		write := func(w io.Writer) error { return r.fetch(address, checksum, w, &modified) }
		contents, err = r.job.blobs.put(r.job.ctx, key, write)
	}
	if err != nil {
		// The query may be a signature.
		return nil, fmt.Errorf("fetching %.200s: %w", parsed.Scheme+"://"+parsed.Host+parsed.Path, err)
	}
	r.opened = append(r.opened, contents)
	name := path.Base(path.Join("/", parsed.Path))
	if name == "/" {
		name = "__unnamed__"
	}
	return []copier.Source{{File: rootfs.NewFile(contents.SectionReader, 0o600, modified), Name: name}}, nil
}

// fetch reaches only what the tenant's sandboxes could, after a redirect too.
func (r *reading) fetch(address, checksum string, to io.Writer, modified *time.Time) error {
	uplink, err := r.job.uplink()
	if err != nil {
		return err
	}
	defer uplink.CloseIdleConnections()
	uplink.DisableCompression = true // or a .gz might arrive unpacked
	req, err := http.NewRequestWithContext(r.job.ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	resp, err := (&http.Client{Transport: uplink}).Do(req)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the server answered %.80s", resp.Status)
	}
	if at, err := http.ParseTime(resp.Header.Get("Last-Modified")); err == nil {
		*modified = at
	}
	sum := sha256.New()
	if _, err := io.Copy(io.MultiWriter(to, sum), resp.Body); err != nil {
		return err
	}
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); checksum != "" && got != checksum {
		return fmt.Errorf("its checksum is %s, and not %s", got, checksum)
	}
	return nil
}
