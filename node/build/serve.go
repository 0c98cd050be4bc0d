package build

import (
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
)

const (
	maxRecipeBytes = 1 << 20
	// uploadSilence is how long a client may send nothing.
	uploadSilence = time.Minute
)

// Route passes on to next what is not about builds.
func (b *Builder) Route(next http.Handler) http.Handler {
	own := identity.Allow(http.HandlerFunc(b.serve), identity.Gateway)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, buildpb.Prefix) && r.Header.Get(nodepb.HeaderSandbox) == "" {
			own.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// serve answers a gateway, which has checked the tenant's right to ask.
func (b *Builder) serve(w http.ResponseWriter, r *http.Request) {
	if refusal := b.dispatch(w, r); refusal != nil {
		refusal.Write(w)
	}
}

func (b *Builder) dispatch(w http.ResponseWriter, r *http.Request) *api.Error {
	if name, ok := strings.CutPrefix(r.URL.Path, buildpb.FilesPath); ok {
		return b.serveFiles(w, r, name)
	}
	if id, ok := strings.CutPrefix(r.URL.Path, buildpb.RecipePath); ok && ids.CheckName("build", id) == nil {
		return b.takeRecipe(w, r, id)
	}
	if id, ok := strings.CutPrefix(r.URL.Path, buildpb.LogPath); ok && ids.CheckName("build", id) == nil {
		return b.serveLog(w, r, id)
	}
	return api.Errorf(http.StatusNotFound, "this node has no route %.100q; upgrade it", r.URL.Path)
}

func uploadKey(tenant, hash string) string { return "upload " + tenant + "/" + hash }

func (b *Builder) serveFiles(w http.ResponseWriter, r *http.Request, name string) *api.Error {
	tenant, hash, _ := strings.Cut(name, "/")
	if r.Method != http.MethodPut {
		if files := b.blobs.get(r.Context(), uploadKey(tenant, hash)); files != nil {
			files.Close()
			return nil
		}
		return api.Errorf(http.StatusNotFound, "no such files have been uploaded")
	}
	select {
	case b.uploads <- struct{}{}:
		defer func() { <-b.uploads }()
	case <-r.Context().Done():
		return api.Errorf(http.StatusServiceUnavailable, "the upload did not get its turn; try again")
	}
	conn := http.NewResponseController(w)
	files, err := b.blobs.unpack(r.Context(), uploadKey(tenant, hash), watched{r.Body, conn.SetReadDeadline})
	_ = conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, errTooLarge):
		return api.Errorf(http.StatusRequestEntityTooLarge, "%v", err)
	case errors.As(err, new(diskError)):
		return api.Errorf(http.StatusInsufficientStorage, "%v", err)
	case err != nil:
		return api.Errorf(http.StatusBadRequest, "reading the upload: %v", err)
	}
	files.Close()
	return nil
}

// watched fails a read once the other end has gone silent.
type watched struct {
	io.Reader
	setDeadline func(time.Time) error
}

func (w watched) Read(p []byte) (int, error) {
	_ = w.setDeadline(time.Now().Add(uploadSilence)) // the read fails too
	return w.Reader.Read(p)
}

func (b *Builder) takeRecipe(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	recipe := &buildpb.Recipe{}
	data, err := io.ReadAll(io.LimitReader(r.Body, maxRecipeBytes))
	if err != nil || proto.Unmarshal(data, recipe) != nil {
		return api.Errorf(http.StatusServiceUnavailable, "the recipe did not arrive whole; try again")
	}
	accepted, err := b.queue.accept(r.Context(), id, recipe)
	if err != nil {
		return api.Errorf(http.StatusServiceUnavailable, "the node cannot take the build: %v; build again", err)
	}
	data, _ = proto.Marshal(accepted) // an ID is valid text
	_, _ = w.Write(data)
	return nil
}

// linesOf returns the log of a build that is known, or that has ended lately.
func (b *Builder) linesOf(id string) ([]*buildpb.Line, error) {
	if l := b.queue.logOf(id); l != nil {
		return l.all(), nil
	}
	return b.logs.read(id)
}

func (b *Builder) serveLog(w http.ResponseWriter, r *http.Request, id string) *api.Error {
	lines, err := b.linesOf(id)
	if err != nil {
		return api.Errorf(http.StatusServiceUnavailable, "reading the build's log: %v", err)
	}
	offset, _ := strconv.Atoi(r.FormValue("offset"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	lines = atLevel(lines, r.FormValue("level"))
	lines = lines[min(max(offset, 0), len(lines)):]
	lines = lines[:min(max(limit, 0), len(lines))]
	data, _ := proto.Marshal(&buildpb.Log{Format: buildpb.Format, Lines: lines}) // the text is valid
	_, _ = w.Write(data)
	return nil
}
