package guest

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
)

const octets = "Content-Type: application/octet-stream"

type answer struct {
	status int
	body   string
}

func (d *daemon) http(method, target, body string, headers ...string) answer {
	d.Helper()
	req, err := http.NewRequestWithContext(d.ctx, method, d.server.URL+target, strings.NewReader(body))
	d.check(err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	resp, err := d.server.Client().Do(req)
	d.check(err)
	defer resp.Body.Close()
	content, err := io.ReadAll(resp.Body)
	d.check(err)
	return answer{resp.StatusCode, string(content)}
}

func (d *daemon) upload(name, content string, headers ...string) {
	d.Helper()
	if a := d.http("POST", "/files?path="+name, content, append(headers, octets)...); a.status != http.StatusOK {
		d.Fatalf("uploading %s: %v", name, a)
	}
}

// form returns a body with the given names and contents, and its header.
func form(files ...string) (body, header string) {
	var b strings.Builder
	w := multipart.NewWriter(&b)
	for i := 0; i < len(files); i += 2 {
		part, _ := w.CreateFormFile("file", files[i])
		_, _ = io.WriteString(part, files[i+1])
	}
	w.Close()
	return b.String(), "Content-Type: " + w.FormDataContentType()
}

func compress(s string) string {
	var b strings.Builder
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, s)
	w.Close()
	return b.String()
}

func (d *daemon) ownerAndMode(name string) string {
	info, err := os.Lstat(d.path(name))
	d.check(err)
	return fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid, " ", info.Mode())
}

func (d *daemon) names() (names []string) {
	entries, err := os.ReadDir(d.home)
	d.check(err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestRoundTrips(t *testing.T) {
	d := newDaemon(t)
	for _, size := range []int{0, 1, 4097, 128 << 10, 1<<20 + 1} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		content := string(data)
		d.upload("raw", content)
		d.upload("zipped", compress(content), "Content-Encoding: gzip")
		body, header := form("ignored", content)
		d.equal(d.http("POST", "/files?path=form", body, header).status, http.StatusOK)
		for _, name := range []string{"raw", "~/zipped", d.path("form")} {
			d.equal(d.http("GET", "/files?path="+name, ""), answer{http.StatusOK, content})
		}

		unzip, err := gzip.NewReader(strings.NewReader(d.http("GET", "/files?path=raw", "", "Accept-Encoding: gzip").body))
		d.check(err)
		if got, err := io.ReadAll(unzip); err != nil || !bytes.Equal(got, data) {
			t.Errorf("a compressed download of %d bytes differs, error %v", size, err)
		}
	}
	d.put("digits", "0123456789")
	part := d.http("GET", "/files?path=digits", "", "Range: bytes=2-4", "Accept-Encoding: gzip")
	d.equal(part, answer{http.StatusPartialContent, "234"})
}

func TestFormMakesDirectoriesForItsUser(t *testing.T) {
	d := newDaemon(t)
	body, header := form("a/b/one", "1", "two", "2")
	d.equal(d.http("POST", "/files?username=other", body, header), answer{http.StatusOK, fmt.Sprintf(
		`[{"name":"one","type":"file","path":"%[1]s/a/b/one"},{"name":"two","type":"file","path":"%[1]s/two"}]`+"\n",
		d.home)})
	d.equal(d.content("a/b/one")+d.content("two"), "12")
	d.equal(d.ownerAndMode("a")[:10], fmt.Sprint(otherID, " drwx"))
	d.equal(d.ownerAndMode("a/b/one"), fmt.Sprint(otherID, " -rw-r--r--"))
}

func TestUploadKeepsOwnerModeAndLinks(t *testing.T) {
	d := newDaemon(t)
	d.put("real/script", "old")
	d.check(os.Chown(d.path("real/script"), otherID, otherID))
	d.check(os.Chmod(d.path("real/script"), 0o750))
	d.check(os.Symlink("real/script", d.path("link")))
	d.check(os.Symlink("real/future", d.path("dangling")))
	d.upload("link", "new")
	d.upload("dangling", "made")
	d.equal(d.content("real/script")+d.content("real/future"), "newmade")
	d.equal(d.ownerAndMode("real/script"), fmt.Sprint(otherID, " -rwxr-x---"))
}

func TestCutUploadLeavesTheOldFile(t *testing.T) {
	d := newDaemon(t)
	d.put("file", "old")
	content := strings.Repeat("x", 1<<20)
	formBody, formHeader := form("file", content)
	for header, body := range map[string]string{octets: content, formHeader: formBody} {
		conn, err := net.Dial("tcp", d.server.Listener.Addr().String())
		d.check(err)
		fmt.Fprintf(conn, "POST /files?path=file HTTP/1.1\r\nHost: guest\r\n%s\r\nContent-Length: %d\r\n\r\n%s",
			header, len(body), body[:len(body)/2])
		d.eventually("the upload has begun", func() bool { return len(d.names()) == 2 })
		conn.Close()
		d.eventually("the temporary file is gone", func() bool { return len(d.names()) == 1 })
		d.equal(d.content("file"), "old")
	}
}

func TestBadTransfersChangeNothing(t *testing.T) {
	d := newDaemon(t)
	d.put("file", "old")
	d.check(syscall.Mkfifo(d.path("fifo"), 0o644))
	d.check(os.Symlink("loop", d.path("loop")))
	zipped := compress(strings.Repeat("x", 1000))
	body, formHeader := form("file", "new")
	for _, c := range []struct {
		want                 int
		method, target, body string
		headers              []string
	}{
		{404, "GET", "?path=missing", "", nil},
		{400, "GET", "", "", nil},
		{400, "GET", "?path=.", "", nil},
		{400, "GET", "?path=fifo", "", nil},
		{400, "GET", "?path=a%00", "", nil},
		{401, "GET", "?path=file&username=stranger", "", nil},
		{400, "POST", "", "x", []string{octets}},
		{400, "POST", "?path=.", "x", []string{octets}},
		{400, "POST", "?path=fifo", "x", []string{octets}},
		{400, "POST", "?path=loop", "x", []string{octets}},
		{400, "POST", "?path=file/below", "x", []string{octets}},
		{400, "POST", "?path=file", "x", []string{"Content-Type: text/plain"}},
		{400, "POST", "?path=file", "x", []string{octets, "Content-Encoding: br"}},
		{400, "POST", "?path=file", zipped[:len(zipped)-4], []string{octets, "Content-Encoding: gzip"}},
		{400, "POST", "?path=file", "x", []string{octets, "X-Metadata-Big: " + strings.Repeat("x", 5000)}},
		{400, "POST", "", body[:strings.Index(body, "new")+2], []string{formHeader}},
		{400, "POST", "", "", []string{formHeader}},
	} {
		a := d.http(c.method, "/files"+c.target, c.body, c.headers...)
		if a.status != c.want || !strings.HasPrefix(a.body, fmt.Sprintf(`{"code":%d,"message":"`, c.want)) {
			t.Errorf("%s %s %.60q: got %v, want %d", c.method, c.target, c.headers, a, c.want)
		}
	}
	d.equal(d.names(), "[fifo file loop]")
	d.equal(d.content("file"), "old")
}
