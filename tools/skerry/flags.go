package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/ports"
)

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(flag))
	}
}

// pointFlag is LAT,LON.
type pointFlag geo.Point

func (f *pointFlag) Type() string   { return "LAT,LON" }
func (f *pointFlag) String() string { return geo.Point(*f).String() }

func (f *pointFlag) Set(text string) error {
	point, err := geo.ParsePoint(text)
	*f = pointFlag(point)
	return err
}

// membersFlag is a list of NAME=HOST:PORT.
type membersFlag []*directorypb.Member

func (f *membersFlag) Type() string   { return "NAME=HOST:PORT,..." }
func (f *membersFlag) String() string { return "" }

func (f *membersFlag) Set(text string) error {
	for pair := range strings.SplitSeq(text, ",") {
		name, address, ok := strings.Cut(strings.TrimSpace(pair), "=")
		if !ok {
			return fmt.Errorf("%.80q is not NAME=HOST:PORT", pair)
		} else if err := ids.CheckName("scheduler", name); err != nil {
			return err
		} else if _, err := ports.Parse(address); err != nil {
			return err
		}
		*f = append(*f, &directorypb.Member{Name: name, Address: address})
	}
	return nil
}

// prefixesFlag is a list of CIDR ranges or single addresses.
type prefixesFlag []netip.Prefix

func (f *prefixesFlag) Type() string   { return "CIDR" }
func (f *prefixesFlag) String() string { return "" }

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
		*f = append(*f, prefix)
	}
	return nil
}

// locationFlags say how a gateway locates clients.
func locationFlags(cmd *cobra.Command, geoIP *string, trusted *[]netip.Prefix) {
	cmd.Flags().StringVar(geoIP, "geoip", "", "MaxMind-format City database `FILE`, reloaded when it changes")
	cmd.Flags().Var((*prefixesFlag)(trusted), "trusted-proxy", "peers whose forwarding headers are believed (repeatable)")
}

// poolFlag returns a function that gives the flag's value, or nil if it was left out.
func poolFlag(cmd *cobra.Command) func() (*uint32, error) {
	size := cmd.Flags().Uint32("pool", 0, "warm sandboxes of each stock template on each node (4 at first, then as last set)")
	return func() (*uint32, error) {
		if !cmd.Flags().Changed("pool") {
			return nil, nil
		} else if *size > directorypb.MaxPoolSize {
			return nil, fmt.Errorf("--pool must be from 0 to %d", directorypb.MaxPoolSize)
		}
		return size, nil
	}
}
