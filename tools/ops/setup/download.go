package setup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/tools/cli/progress"
)

const (
	maxRedirects    = 10
	downloadTimeout = time.Hour
)

// stallTimeout is how long a server may send nothing. Tests shorten it.
var stallTimeout = time.Minute

var client = &http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	if via[0].URL.Scheme == "https" && next.URL.Scheme != "https" {
		return errors.New("it redirects from HTTPS to plain HTTP")
	}
	return nil
}}

// A download is a file in a staged folder.
type download struct{ path, sha256 string }

// download fetches a file below a mirror. One that is not there gives fs.ErrNotExist.
func (j *job) download(ctx context.Context, limit int64, mirror string, path ...string) (download, error) {
	source, err := url.Parse(mirror)
	if err != nil {
		return download{}, err
	}
	source = source.JoinPath(path...)
	dir, err := j.assetDir.stage()
	if err != nil {
		return download{}, err
	}
	ctx, stop := context.WithTimeout(ctx, downloadTimeout)
	defer stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := fmt.Errorf("the server has sent nothing for %s", stallTimeout)
	stall := time.AfterFunc(stallTimeout, func() { cancel(stalled) })
	defer stall.Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source.String(), nil)
	if err != nil {
		return download{}, err
	}
	request.Header.Set("User-Agent", "skerry/"+release.Version())
	request.Header.Set("Accept-Encoding", "identity") // or a mirror's Content-Encoding would unpack a .gz
	response, err := client.Do(request)
	if err != nil {
		return download{}, fmt.Errorf("%w; with no internet, use a mirror or --bundle", err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return download{}, fmt.Errorf("%s: %w", source.Redacted(), fs.ErrNotExist)
	}
	if response.StatusCode != http.StatusOK {
		return download{}, fmt.Errorf("%s: status %d", source.Redacted(), response.StatusCode)
	}

	name := path[len(path)-1]
	sum := sha256.New()
	line := progress.Start(j.Progress, name)
	defer line.Stop()
	line.Expect(response.ContentLength)
	body := io.TeeReader(response.Body, io.MultiWriter(sum, line, watchdog{stall}))
	if err := writeFile(filepath.Join(dir, name), 0o600, body, limit); err != nil {
		return download{}, fmt.Errorf("%s broke off: %w", source.Redacted(), err)
	}
	return download{filepath.Join(dir, name), fmt.Sprintf("%x", sum.Sum(nil))}, nil
}

// A watchdog restarts its timer with each write.
type watchdog struct{ *time.Timer }

func (w watchdog) Write(p []byte) (int, error) {
	w.Reset(stallTimeout)
	return len(p), nil
}
