// Package catalog finds the templates, snapshots and volumes that a request names. Templates
// are in the directory, and the other two are each in one region's record.
package catalog

import (
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
)

// A Catalog finds only what belongs to a request's caller, and the operator's templates.
type Catalog struct {
	Directory func() directorypb.Revision
	Router    *router.Router
}
