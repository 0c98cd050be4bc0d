package roles

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/node/build/registry"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/scheduler"
	"skerry.dev/skerry/tools/cli/cmdline"
	"skerry.dev/skerry/tools/server/assets"
)

// membersFlag is a list of NAME=HOST:PORT.
type membersFlag []*directorypb.Member

// MembersFlag returns a flag's value that adds to a list of members.
func MembersFlag(members *[]*directorypb.Member) pflag.Value { return (*membersFlag)(members) }

func (f *membersFlag) Type() string   { return "NAME=HOST:PORT,..." }
func (f *membersFlag) String() string { return "" }

func (f *membersFlag) Set(text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		name, address, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return fmt.Errorf("%.80q is not NAME=HOST:PORT", pair)
		}
		if err := ids.CheckName("scheduler", name); err != nil {
			return err
		}
		if _, err := ports.Parse(address); err != nil {
			return err
		}
		*f = append(*f, &directorypb.Member{Name: name, Address: address})
	}
	return nil
}

// prefixesFlag is a list of CIDR ranges or single addresses.
type prefixesFlag []netip.Prefix

func (f *prefixesFlag) Type() string   { return "CIDR" }
func (f *prefixesFlag) String() string { return joined(*f) }

func (f *prefixesFlag) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		prefix, err := netip.ParsePrefix(item)
		if addr, addrErr := netip.ParseAddr(item); addrErr == nil {
			prefix, err = addr.Prefix(addr.BitLen())
		}
		if err != nil {
			return fmt.Errorf("%.80q is not a range such as 10.0.0.0/8, or an address", item)
		}
		*f = append(*f, prefix.Masked())
	}
	return nil
}

// mirrorsFlag is a list of registries' mirrors.
type mirrorsFlag []registry.Mirror

func (f *mirrorsFlag) Type() string   { return "[REGISTRY=]URL" }
func (f *mirrorsFlag) String() string { return joined(*f) }

func (f *mirrorsFlag) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		mirror, err := registry.ParseMirror(item)
		if err != nil {
			return err
		}
		*f = append(*f, mirror)
	}
	return nil
}

func joined[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return strings.Join(texts, ",")
}

// resolversFlag is a list of ADDRESS:PORT.
type resolversFlag []netip.AddrPort

func (f *resolversFlag) Type() string   { return "HOST:PORT" }
func (f *resolversFlag) String() string { return joined(*f) }

func (f *resolversFlag) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		server, err := netip.ParseAddrPort(strings.Replace(strings.TrimSpace(item), "localhost:", "127.0.0.1:", 1))
		if err != nil {
			return fmt.Errorf("%.80q is not an address and a port, such as 192.0.2.1:53", item)
		}
		*f = append(*f, server)
	}
	return nil
}

// AddPublicURLFlag adds --public-url.
func AddPublicURLFlag(flags *pflag.FlagSet, value *string) {
	flags.Var((*cmdline.URLFlag)(value), "public-url",
		"where others reach the gateways, and so the issuer of identity tokens (default: the listening address)")
}

// AddLocationFlags adds the flags that say how a gateway locates clients.
func AddLocationFlags(flags *pflag.FlagSet, geoIP *string, trusted *[]netip.Prefix) {
	flags.StringVar(geoIP, "geoip", assets.Find().Optional(assets.GeoIP, assets.GeoIPFile),
		"MaxMind-format City database `FILE`, reloaded when it changes; by default, any that skerry setup has downloaded")
	flags.Var((*prefixesFlag)(trusted), "trusted-proxy", "peers whose forwarding headers are believed (repeatable)")
}

// CheckGeoIP finds a bad file before anything is started.
func CheckGeoIP(path string) (err error) {
	if path != "" {
		_, err = geo.OpenDatabase(path)
	}
	return err
}

// A PoolFlag is --pool, the size of the stock templates' pools.
type PoolFlag struct {
	flags *pflag.FlagSet
	size  *uint32
}

// AddPoolFlag adds --pool.
func AddPoolFlag(flags *pflag.FlagSet) PoolFlag {
	size := flags.Uint32("pool", 0, "warm sandboxes of each stock template on each node (4 at first, then as last set)")
	return PoolFlag{flags: flags, size: size}
}

// Check refuses a size that is out of range.
func (f PoolFlag) Check() error {
	if *f.size > directorypb.MaxPoolSize {
		return fmt.Errorf("--pool must be from 0 to %d", directorypb.MaxPoolSize)
	}
	return nil
}

// Size returns nil if the flag was left out.
func (f PoolFlag) Size() *uint32 {
	if !f.flags.Changed("pool") {
		return nil
	}
	return f.size
}

// AddSchedulerFlags adds those that mean the same to scheduler, to serve and to dev.
func AddSchedulerFlags(flags *pflag.FlagSet, cfg *scheduler.Config) {
	flags.DurationVar(&cfg.NodeGrace, "node-grace", scheduler.DefaultNodeGrace,
		"how long a silent node keeps its volumes, and stays listed if it has no sandboxes")
	flags.DurationVar(&cfg.PausedRetention, "paused-retention", 0,
		"delete a sandbox that stays paused this long (0: never)")
	flags.DurationVar(&cfg.TimelineRetention, "timeline-retention", scheduler.DefaultTimelineRetention,
		"how long a timeline is kept after its sandbox has ended")
	flags.Uint64Var(&cfg.SnapshotEntries, "snapshot-entries", 8192, "Raft log entries between snapshots")
}
