package files

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/guest/account"
	isolatefiles "skerry.dev/skerry/node/isolate/files"
	"skerry.dev/skerry/node/isolate/state"
)

// A call is a request that can be made twice.
type call struct {
	method, route, body string
	headers             map[string]string
}

// differences depend on the time, on the kind of disk, or on which system call meets a file on its way.
var differences = regexp.MustCompile(`"modifiedTime":"[^"]*",?|("FILE_TYPE_DIRECTORY","path":"[^"]*",)"size":"\d+",|` +
	`"\w+ [^"]*: not a directory"`)

func (c call) answer(mux *http.ServeMux, home string) string {
	req := httptest.NewRequest(c.method, c.route, strings.NewReader(c.body))
	for name, value := range c.headers {
		req.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	mux.ServeHTTP(w, req)
	body := strings.NewReplacer(home, "HOME", `", "`, `","`, `}, {`, `},{`, `, "`, `,"`).Replace(w.Body.String())
	h := w.Header()
	return fmt.Sprintln(w.Code, h["Content-Range"], h["Content-Encoding"], h["Content-Disposition"],
		differences.ReplaceAllString(body, "$1"))
}

func randomCall(random *rand.Rand) call {
	name := func() string {
		names := make([]string, 1+random.IntN(3))
		for i := range names {
			names[i] = []string{"a", "b", "é c"}[random.IntN(3)]
		}
		return []string{"", "~/", "./"}[random.IntN(3)] + strings.Join(names, "/")
	}
	rpc := func(method, format string, args ...any) call {
		headers := map[string]string{"Content-Type": "application/json"}
		return call{http.MethodPost, "/filesystem.Filesystem/" + method, fmt.Sprintf(format, args...), headers}
	}
	route := "/files?path=" + url.QueryEscape(name())
	text := strings.Repeat(fmt.Sprint(random.IntN(10)), random.IntN(2)*random.IntN(6000))
	const raw = "application/octet-stream"
	switch random.IntN(12) {
	case 0:
		return call{http.MethodPost, route, text, map[string]string{"Content-Type": raw}}
	case 1:
		var packed bytes.Buffer
		compressor := gzip.NewWriter(&packed)
		_, _ = compressor.Write([]byte(text))
		compressor.Close()
		headers := map[string]string{"Content-Type": raw, "Content-Encoding": "gzip"}
		return call{http.MethodPost, route, packed.String(), headers}
	case 2:
		const part = "--x\r\nContent-Disposition: form-data; name=\"file\"; filename=\"%s\"\r\n\r\n%s\r\n"
		body := fmt.Sprintf(part+part+"--x--\r\n", name(), text, name(), "second")
		return call{http.MethodPost, "/files", body, map[string]string{"Content-Type": "multipart/form-data; boundary=x"}}
	case 3:
		return call{http.MethodGet, route, "", nil}
	case 4:
		return call{http.MethodGet, route, "", map[string]string{"Range": "bytes=2-4"}}
	case 5:
		return call{http.MethodGet, route, "", map[string]string{"Accept-Encoding": "gzip"}}
	case 6:
		return rpc("Stat", `{"path": %q}`, name())
	case 7:
		return rpc("MakeDir", `{"path": %q}`, name())
	case 8:
		return rpc("Remove", `{"path": %q}`, name())
	case 9:
		return rpc("ListDir", `{"path": %q, "depth": %d}`, name()[:random.IntN(2)], random.IntN(4))
	}
	source, destination := name(), name()
	plain := strings.TrimLeft(source, "~./")
	if strings.HasPrefix(filepath.Dir(strings.TrimLeft(destination, "~./")), plain+"/") {
		destination = source + "/a" // a guest would make the parents before it fails
	}
	return rpc("Move", `{"source": %q, "destination": %q}`, source, destination)
}

func TestAnIsolateAnswersAsAGuestDoes(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022)) // as in a guest
	home, etc := t.TempDir(), t.TempDir()
	for name, text := range map[string]string{
		"passwd": fmt.Sprintf("user:x:%d:%d::%s:/bin/sh\n", os.Getuid(), os.Getgid(), home),
		"group":  fmt.Sprintf("user:x:%d:\n", os.Getgid()),
	} {
		if err := os.WriteFile(filepath.Join(etc, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	guest, isolate := http.NewServeMux(), http.NewServeMux()
	Routes(guest, account.NewDatabase(etc))
	files := isolatefiles.New(state.New(t.TempDir()), 1<<20)
	isolatefiles.Routes(isolate, func(context.Context) *isolatefiles.FS { return files })

	random := rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		c := randomCall(random)
		if got, want := c.answer(isolate, isolatefiles.Home), c.answer(guest, home); got != want {
			t.Fatalf("call %d, %s %s %.200q:\nisolate: %.1000sguest:   %.1000s", i, c.method, c.route, c.body, got, want)
		}
	}
}
