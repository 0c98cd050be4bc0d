package directory

import (
	"context"

	"skerry.dev/skerry/proto/directorypb"
)

// Retitle is the old name of ChangeOwnership.
func (c *Cache) Retitle(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error) {
	return c.ChangeOwnership(ctx, change)
}
