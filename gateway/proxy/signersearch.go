package proxy

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

const (
	// maxSearched is for the sandboxes that this gateway has lately served, and again for each region's.
	maxSearched = 10_000
	// maxSearchedPath bounds the work for each of them.
	maxSearchedPath = 1024
	maxSearches     = 64 // waiting
	// listEvery is how often searches may make the regions list their sandboxes.
	listEvery = 200 * time.Millisecond

	useHost = "use the same URL with the host " + api.DaemonPort + "-ID.DOMAIN, " +
		"or send the " + api.HeaderSandboxID + " header"
)

// A signerSearch finds the sandbox of a signed URL that names none. The only way is to try the
// token of each. Anybody can ask for that, so searches take turns, and each is bounded.
type signerSearch struct {
	router  *router.Router
	tokens  auth.Tokens
	waiting chan struct{} // a token for each search
	hashing sync.Mutex    // keeps them to one CPU

	listing sync.Mutex // guards the rest
	listed  time.Time  // when the regions were last asked
	ids     []string
	gaps    []string // why some are not among them
}

func newSignerSearch(r *router.Router, tokens auth.Tokens) *signerSearch {
	return &signerSearch{router: r, tokens: tokens, waiting: make(chan struct{}, maxSearches)}
}

// find returns the ID of the sandbox that has signed.
func (s *signerSearch) find(ctx context.Context, signature auth.Signature) (string, *api.Error) {
	if signature.SignedBytes() > maxSearchedPath {
		return "", httpx.BadRequest("with a path this long, the sandbox has to be named: %s", useHost)
	}
	select {
	case s.waiting <- struct{}{}:
		defer func() { <-s.waiting }()
	default:
		return "", api.Errorf(http.StatusTooManyRequests, "too many signed URLs that name no sandbox; try again, or %s",
			useHost)
	}
	began := time.Now()
	if id := s.try(signature, func() []string { return s.router.Routes.Recent(maxSearched) }); id != "" {
		return id, nil
	}
	all, gaps := s.listIDs(ctx, began)
	if id := s.try(signature, func() []string { return all }); id != "" {
		return id, nil
	}
	if len(gaps) > 0 {
		return "", httpx.BadRequest("the URL names no sandbox, and not all could be searched (%s); %s",
			strings.Join(gaps, "; "), useHost)
	}
	return "", api.Errorf(http.StatusUnauthorized,
		"the signature is no sandbox's, for this path, user and method; its sandbox may have ended")
}

// try returns the signer if it is on a list, or else "". Making the list takes its turn too.
func (s *signerSearch) try(signature auth.Signature, list func() []string) string {
	s.hashing.Lock()
	defer s.hashing.Unlock()
	for _, id := range slices.Backward(list()) {
		if s.tokens.HasSigned(id, signature) && s.router.BirthRegion(id) != nil {
			return id
		}
	}
	return ""
}

// listIDs returns a list that is no older than since.
func (s *signerSearch) listIDs(ctx context.Context, since time.Time) (ids, gaps []string) {
	s.listing.Lock()
	defer s.listing.Unlock()
	if s.listed.After(since) {
		return s.ids, s.gaps
	}
	time.Sleep(listEvery - time.Since(s.listed))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), router.AskTimeout) // others wait for it too
	defer cancel()
	s.listed = time.Now()
	all := s.router.Regions()
	req := &schedulerpb.ListIDsRequest{Limit: maxSearched}
	replies, _ := router.AskEach(ctx, all, router.Ask(req, schedulerpb.SchedulerClient.ListIDs))
	for i, reply := range replies {
		ids = append(ids, reply.GetIds()...)
		name := s.router.PublicName(all[i])
		if reply == nil {
			gaps = append(gaps, "region "+name+" is unavailable")
		} else if reply.TooMany {
			gaps = append(gaps, "region "+name+" has more than "+strconv.Itoa(maxSearched))
		}
	}
	s.ids = ids
	s.gaps = gaps
	return ids, gaps
}
