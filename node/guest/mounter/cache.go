package mounter

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"skerry.dev/skerry/proto/volumepb"
)

const maxCached = 8192

// A cache stands before a lane, and answers for names and attributes while the home's
// lease lasts. Until then, only this mount's own changes are acknowledged.
type cache struct {
	lane   *lane
	conn   *volumepb.Conn // over which the lease came. A restored copy has another
	until  time.Time
	names  map[name]uint64 // 0 for one that is missing
	inodes map[uint64]*volumepb.Inode
}

type name struct {
	dir  uint64
	name string
}

func newCache(l *lane) *cache {
	return &cache{lane: l, names: map[name]uint64{}, inodes: map[uint64]*volumepb.Inode{}}
}

// left returns how much longer what is known holds.
func (c *cache) left() time.Duration {
	if c.conn != c.lane.current() {
		return 0
	}
	return max(time.Until(c.until), 0)
}

// do is lane.do.
func (c *cache) do(req *request) (*volumepb.Reply, fuse.Status) {
	at, isStat := name{req.Inode, string(req.Name)}, req.GetStat() != nil
	if number, known := c.names[at]; isStat && c.left() > 0 {
		if at.name == "" {
			number = req.Inode
		}
		if n := c.inodes[number]; n != nil {
			return &volumepb.Reply{Attributes: n}, fuse.OK
		}
		if known && number == 0 {
			return &volumepb.Reply{}, fuse.ENOENT
		}
	}

	sent := time.Now()
	reply, status := c.lane.do(req)
	if !reply.Leased || c.left() == 0 || len(c.names)+len(c.inodes) > maxCached {
		clear(c.names)
		clear(c.inodes)
	}
	c.until = (time.Time{})
	if !reply.Leased {
		return reply, status
	}
	c.conn, c.until = c.lane.current(), sent.Add(volumepb.Lease)
	switch kind := req.Kind.(type) {
	case *volumepb.Request_Stat:
		if at.name != "" && (status.Ok() || status == fuse.ENOENT) {
			c.names[at] = reply.Attributes.GetNumber()
		}
	case *volumepb.Request_Write, *volumepb.Request_Change, *volumepb.Request_Make, *volumepb.Request_Link:
		delete(c.names, at)
		delete(c.inodes, req.Inode)
	case *volumepb.Request_Remove:
		delete(c.names, at)
		clear(c.inodes)
	case *volumepb.Request_Rename:
		delete(c.names, at)
		delete(c.names, name{kind.Rename.Directory, string(kind.Rename.Name)})
		clear(c.inodes)
	}
	if n := reply.Attributes; n != nil {
		c.inodes[n.Number] = n
	}
	return reply, status
}
