package gateway

import (
	"cmp"
	"context"
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// askEach asks regions side by side.
func askEach[Reply any](ctx context.Context, all []*regionclient.Region, ask func(context.Context, *regionclient.Region) (Reply, error)) ([]Reply, []error) {
	replies, errs := make([]Reply, len(all)), make([]error, len(all))
	var wg sync.WaitGroup
	for i, region := range all {
		wg.Go(func() { replies[i], errs[i] = ask(ctx, region) })
	}
	wg.Wait()
	return replies, errs
}

// askAll returns the answers of the caller's regions that give one, and names the others
// in a header. It fails only if none does.
func askAll[Reply any](g *gateway, c echo.Context, ask func(context.Context, *regionclient.Region) (Reply, error)) ([]Reply, error) {
	return askAbout(g, c, tenantOf(c), ask)
}

// askAbout is askAll, for the regions of a tenant that need not be the caller.
func askAbout[Reply any](g *gateway, c echo.Context, tenant string, ask func(context.Context, *regionclient.Region) (Reply, error)) (answers []Reply, _ error) {
	ctx, cancel := context.WithTimeout(c.Request().Context(), callTimeout)
	defer cancel()
	all := g.regionsOf(tenant)
	replies, errs := askEach(ctx, all, ask)
	var failures refusals
	for i, region := range all {
		if errs[i] == nil {
			answers = append(answers, replies[i])
		} else {
			addMissing(c, region.Name())
			failures.add(region, errs[i])
		}
	}
	if len(failures.reasons) > 0 && len(answers) == 0 {
		return nil, api.Errorf(http.StatusServiceUnavailable, "no region is available; try again. %s", strings.Join(failures.reasons, "; "))
	}
	return answers, nil
}

func addMissing(c echo.Context, region string) {
	header := c.Response().Header()
	header.Set(api.HeaderMissingRegions, strings.TrimPrefix(header.Get(api.HeaderMissingRegions)+","+region, ","))
}

// readPage returns the size of the page that is asked for, and where the last one ended.
func readPage(c echo.Context, most int) (limit int, after *schedulerpb.Position, err error) {
	limit = most
	if text := c.QueryParam("limit"); text != "" {
		if limit, err = strconv.Atoi(text); err != nil || limit < 1 || limit > most {
			return 0, nil, badRequest("limit must be from 1 to %d", most)
		}
	}
	if text := c.QueryParam("nextToken"); text != "" {
		after = &schedulerpb.Position{}
		if token, err := base64.RawURLEncoding.DecodeString(text); err != nil || proto.Unmarshal(token, after) != nil || after.Id == "" {
			return 0, nil, badRequest("nextToken is not one that %s gave", api.HeaderNextToken)
		}
	}
	return limit, after, nil
}

func setNextToken(c echo.Context, unixMs int64, id string) {
	token, _ := proto.Marshal(&schedulerpb.Position{StartedUnixMs: unixMs, Id: id}) // our IDs are valid text
	c.Response().Header().Set(api.HeaderNextToken, base64.RawURLEncoding.EncodeToString(token))
}

// A paged item has a place in a list that is ordered by time.
type paged interface {
	GetCreatedUnixMs() int64
	GetId() string
}

// A position is where a page has ended.
type position struct{ *schedulerpb.Position }

func (p position) GetCreatedUnixMs() int64 { return p.StartedUnixMs }

func newestFirst[A, B paged](a A, b B) int {
	return cmp.Or(cmp.Compare(b.GetCreatedUnixMs(), a.GetCreatedUnixMs()), strings.Compare(b.GetId(), a.GetId()))
}

// pageOf describes the first limit of items, and says in a header where the rest begin.
func pageOf[Item paged, Reply any](c echo.Context, items []Item, limit int, describe func(Item) Reply) []Reply {
	if len(items) > limit {
		items = items[:limit]
		setNextToken(c, items[limit-1].GetCreatedUnixMs(), items[limit-1].GetId())
	}
	list := []Reply{}
	for _, item := range items {
		list = append(list, describe(item))
	}
	return list
}

// writePage answers with pageOf.
func writePage[Item paged, Reply any](c echo.Context, items []Item, limit int, describe func(Item) Reply) error {
	return c.JSON(http.StatusOK, pageOf(c, items, limit, describe))
}
