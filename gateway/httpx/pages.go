package httpx

import (
	"cmp"
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// MaxPage is the most items on a page of most lists.
const MaxPage = 100

// ReadPage returns the size of the page that is asked for, and where the last one ended, or nil.
func ReadPage(c echo.Context, most int) (limit int, after *schedulerpb.Position, err error) {
	limit = most
	if text := c.QueryParam("limit"); text != "" {
		limit, err = strconv.Atoi(text)
		if err != nil || limit < 1 || limit > most {
			return 0, nil, BadRequest("limit must be from 1 to %d", most)
		}
	}
	if text := c.QueryParam("nextToken"); text != "" {
		after = &schedulerpb.Position{}
		token, err := base64.RawURLEncoding.DecodeString(text)
		if err != nil || proto.Unmarshal(token, after) != nil || after.Id == "" {
			return 0, nil, BadRequest("nextToken is not one that %s gave", api.HeaderNextToken)
		}
	}
	return limit, after, nil
}

// SetNextToken tells the client which item its page has ended with.
func SetNextToken(c echo.Context, unixMs int64, id string) {
	token, _ := proto.Marshal(&schedulerpb.Position{StartedUnixMs: unixMs, Id: id}) // our IDs are valid text
	c.Response().Header().Set(api.HeaderNextToken, base64.RawURLEncoding.EncodeToString(token))
}

// A Paged item has a place in a list that is ordered by time.
type Paged interface {
	GetCreatedUnixMs() int64
	GetId() string
}

// NewestFirst is the order of such a list.
func NewestFirst[Item Paged](a, b Item) int { return compareAge(a, b.GetCreatedUnixMs(), b.GetId()) }

// IsAfter reports whether an item comes after the end of a page, in the order of NewestFirst.
// If end is nil, every item does.
func IsAfter(item Paged, end *schedulerpb.Position) bool {
	return end == nil || compareAge(item, end.StartedUnixMs, end.Id) > 0
}

// compareAge is positive if the item is older than the one with that time and ID.
func compareAge(item Paged, unixMs int64, id string) int {
	return cmp.Or(cmp.Compare(unixMs, item.GetCreatedUnixMs()), strings.Compare(id, item.GetId()))
}

// PageOf describes the first limit of items, and says in a header where the rest begin.
func PageOf[Item Paged, Reply any](c echo.Context, items []Item, limit int, describe func(Item) Reply) []Reply {
	if len(items) > limit {
		items = items[:limit]
		SetNextToken(c, items[limit-1].GetCreatedUnixMs(), items[limit-1].GetId())
	}
	list := []Reply{}
	for _, item := range items {
		list = append(list, describe(item))
	}
	return list
}

// WritePage answers with PageOf.
func WritePage[Item Paged, Reply any](c echo.Context, items []Item, limit int, describe func(Item) Reply) error {
	return c.JSON(http.StatusOK, PageOf(c, items, limit, describe))
}

// ListOf describes a map's values, in the order of its keys.
func ListOf[V, D any](values map[string]V, describe func(V) D) []D {
	list := make([]D, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		list = append(list, describe(values[key]))
	}
	return list
}
