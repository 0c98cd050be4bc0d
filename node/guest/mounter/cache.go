package mounter

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"skerry.dev/skerry/proto/volumepb"
)

const maxCached = 8192

// A cache stands before a nodeLink, and answers for names and attributes while the home's
// lease lasts. Until then, only this mount's own changes are acknowledged.
type cache struct {
	link   *nodeLink
	conn   *volumepb.Conn // over which the lease came. A restored copy has another
	until  time.Time
	names  map[name]uint64 // 0 for one that is missing
	inodes map[uint64]*volumepb.Inode
}

type name struct {
	dir  uint64
	name string
}

func newCache(l *nodeLink) *cache {
	return &cache{link: l, names: map[name]uint64{}, inodes: map[uint64]*volumepb.Inode{}}
}

// left returns how much longer what is known may be used.
func (c *cache) left() time.Duration {
	if c.conn != c.link.current() {
		return 0
	}
	return max(time.Until(c.until), 0)
}

// do is nodeLink.do.
func (c *cache) do(req *request) (*volumepb.Reply, fuse.Status) {
	if reply, status, ok := c.lookup(req); ok {
		return reply, status
	}
	sent := time.Now()
	reply, status := c.link.do(req)
	if !reply.Leased || c.left() == 0 || len(c.names)+len(c.inodes) > maxCached {
		clear(c.names)
		clear(c.inodes)
	}
	c.until = time.Time{}
	if !reply.Leased {
		return reply, status
	}
	c.conn = c.link.current()
	c.until = sent.Add(volumepb.Lease)
	c.learn(req, reply, status)
	return reply, status
}

// lookup answers a request for attributes, if it can.
func (c *cache) lookup(req *request) (_ *volumepb.Reply, _ fuse.Status, ok bool) {
	if req.GetStat() == nil || c.left() == 0 {
		return nil, 0, false
	}
	number, known := req.Inode, false
	if len(req.Name) > 0 {
		number, known = c.names[name{req.Inode, string(req.Name)}]
	}
	if n := c.inodes[number]; n != nil {
		return &volumepb.Reply{Attributes: n}, fuse.OK, true
	}
	if known && number == 0 {
		return &volumepb.Reply{}, fuse.ENOENT, true
	}
	return nil, 0, false
}

// learn keeps what a reply says, and forgets what its request may have changed.
func (c *cache) learn(req *request, reply *volumepb.Reply, status fuse.Status) {
	at := name{req.Inode, string(req.Name)}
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
}
