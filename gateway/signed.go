package gateway

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/transport/relay"
)

// A signed URL stands for a sandbox's access token, for one path. If it names no
// sandbox, the only way to find that is to try the token of each. Anybody can ask for
// such a search, so searches take turns, and each is bounded.
const (
	// maxSearched is for the sandboxes that this gateway has lately served, and again for each region's.
	maxSearched = 10_000
	// maxSearchedPath bounds the work for each of them.
	maxSearchedPath = 1024
	maxSearches     = 64 // waiting
	// listEvery is how often searches may make the regions list their sandboxes.
	listEvery = 200 * time.Millisecond

	useHost = "use the same URL with the host " + api.DaemonPort + "-ID.DOMAIN, or send the " + api.HeaderSandboxID + " header"
)

func isSigned(r *http.Request) bool {
	return r.URL.Path == "/files" && r.Header.Get(api.HeaderAccessToken) == "" && r.URL.Query().Has("signature")
}

// A signature is a URL's. It is the hash of prefix, a token and suffix.
type signature struct{ value, prefix, suffix string }

func readSignature(r *http.Request) (signature, *api.Error) {
	query, operation := r.URL.Query(), "read"
	if r.Method == http.MethodPost {
		operation = "write"
	}
	// With a colon in the user, one signature could be read as another path's.
	if user := query.Get("username"); strings.Contains(user, ":") || len(query.Get("path")) > maxPathBytes || len(user) > 256 {
		return signature{}, badRequest("username or path is not valid")
	}
	s := signature{
		value:  strings.ReplaceAll(query.Get("signature"), " ", "+"), // if that was not escaped
		prefix: query.Get("path") + ":" + operation + ":" + query.Get("username") + ":",
	}
	if query.Has("signature_expiration") {
		expiry, err := strconv.ParseInt(query.Get("signature_expiration"), 10, 64)
		if err != nil {
			return s, badRequest("signature_expiration must be a Unix time in seconds")
		}
		if expiry < time.Now().Unix() {
			return s, api.Errorf(http.StatusUnauthorized, "signature is already expired")
		}
		s.suffix = ":" + strconv.FormatInt(expiry, 10)
	}
	return s, nil
}

func (g *gateway) signs(id string, s signature) bool {
	return slices.ContainsFunc(g.cfg.Credentials.TokenKeys(id), func(key []byte) bool {
		sum := sha256.Sum256([]byte(s.prefix + tokenUnder(key, accessToken, id) + s.suffix))
		return same(s.value, "v1_"+base64.RawStdEncoding.EncodeToString(sum[:]))
	})
}

// serveSigned takes an empty id.
func (g *gateway) serveSigned(w http.ResponseWriter, r *http.Request, id string) {
	// The URL is the whole credential, so any page may use it.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	if r.Method == http.MethodOptions {
		w.Header().Set("Access-Control-Allow-Headers", "*")
		w.WriteHeader(http.StatusNoContent)
		return
	}
	s, refusal := readSignature(r)
	if refusal == nil && id == "" {
		id, refusal = g.search(r.Context(), s)
	} else if refusal == nil {
		refusal = g.checkID(id)
		if refusal == nil && !g.signs(id, s) {
			refusal = api.Errorf(http.StatusUnauthorized, "the signature is not this sandbox's, for this path, user and method")
		}
	}
	if refusal != nil {
		refusal.Write(w)
		return
	}
	r.Header.Del("Authorization") // it would name a user who was not signed for
	relay.Serve(w, r, func() *api.Error { return g.forOwnerOnly(r, id, g.forward(w, r, id)) })
}

// A searcher is what searches share.
type searcher struct {
	waiting chan struct{}
	hashing sync.Mutex // keeps them to one CPU

	listing sync.Mutex
	listed  time.Time // when the regions were last asked
	ids     []string
	gaps    []string // why some are not among them
}

// search returns the ID of the sandbox that has signed.
func (g *gateway) search(ctx context.Context, s signature) (string, *api.Error) {
	if len(s.prefix) > maxSearchedPath {
		return "", badRequest("with a path this long, the sandbox has to be named: %s", useHost)
	}
	select {
	case g.searcher.waiting <- struct{}{}:
		defer func() { <-g.searcher.waiting }()
	default:
		return "", api.Errorf(http.StatusTooManyRequests, "too many signed URLs that name no sandbox; try again, or %s", useHost)
	}
	find := func(list func() []string) string {
		g.searcher.hashing.Lock()
		defer g.searcher.hashing.Unlock()
		for _, id := range slices.Backward(list()) {
			if g.signs(id, s) && g.regionOf(id) != nil {
				return id
			}
		}
		return ""
	}
	began := time.Now()
	if id := find(func() []string { return g.routes.recent(maxSearched) }); id != "" {
		return id, nil
	}
	all, gaps := g.listIDs(ctx, began)
	if id := find(func() []string { return all }); id != "" {
		return id, nil
	}
	if len(gaps) > 0 {
		return "", badRequest("the URL names no sandbox, and not all could be searched (%s); %s", strings.Join(gaps, "; "), useHost)
	}
	return "", api.Errorf(http.StatusUnauthorized, "the signature is no sandbox's, for this path, user and method; its sandbox may have ended")
}

// listIDs returns a list that is no older than since.
func (g *gateway) listIDs(ctx context.Context, since time.Time) (ids, gaps []string) {
	s := &g.searcher
	s.listing.Lock()
	defer s.listing.Unlock()
	if s.listed.After(since) {
		return s.ids, s.gaps
	}
	time.Sleep(listEvery - time.Since(s.listed))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spreadTimeout) // others wait for it too
	defer cancel()
	s.listed, s.ids, s.gaps = time.Now(), nil, nil
	all := g.regions.All()
	replies, _ := askEach(ctx, all, func(ctx context.Context, region *regionclient.Region) (*schedulerpb.ListIDsResponse, error) {
		return regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.ListIDsRequest{Limit: maxSearched}, schedulerpb.SchedulerClient.ListIDs)
	})
	for i, reply := range replies {
		s.ids = append(s.ids, reply.GetIds()...)
		if reply == nil {
			s.gaps = append(s.gaps, "region "+g.publicName(all[i])+" is unavailable")
		} else if reply.TooMany {
			s.gaps = append(s.gaps, "region "+g.publicName(all[i])+" has more than "+strconv.Itoa(maxSearched))
		}
	}
	return s.ids, s.gaps
}
