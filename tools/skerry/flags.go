package main

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/tools/server/assets"
)

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(flag))
	}
}

// ifGiven sets a field to a flag's value, unless that flag was left out.
func ifGiven[T any](flags *pflag.FlagSet, name string, field *T, value T) {
	if flags.Changed(name) {
		*field = value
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

// urlFlag is an HTTP or HTTPS URL, with no slash at its end.
type urlFlag string

func (f *urlFlag) Type() string   { return "URL" }
func (f *urlFlag) String() string { return string(*f) }

func (f *urlFlag) Set(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return errors.New("it must be like https://api.example.com")
	}
	*f = urlFlag(strings.TrimRight(text, "/"))
	return nil
}

func publicURLFlag(flags *pflag.FlagSet, value *string) {
	flags.Var((*urlFlag)(value), "public-url", "where others reach the gateways, and so the issuer of identity tokens (default: the listening address)")
}

// locationFlags say how a gateway locates clients.
func locationFlags(cmd *cobra.Command, geoIP *string, trusted *[]netip.Prefix) {
	cmd.Flags().StringVar(geoIP, "geoip", assets.Find().Optional(assets.GeoIP, assets.GeoIPFile),
		"MaxMind-format City database `FILE`, reloaded when it changes; by default, any that skerry setup has downloaded")
	cmd.Flags().Var((*prefixesFlag)(trusted), "trusted-proxy", "peers whose forwarding headers are believed (repeatable)")
}

// poolFlag returns a function that gives the flag's value, or nil if it was left out.
func poolFlag(cmd *cobra.Command) func() (*uint32, error) {
	size := cmd.Flags().Uint32("pool", 0, "warm sandboxes of each stock template on each node (4 at first, then as last set)")
	return func() (*uint32, error) {
		if !cmd.Flags().Changed("pool") {
			return nil, nil
		}
		if *size > directorypb.MaxPoolSize {
			return nil, fmt.Errorf("--pool must be from 0 to %d", directorypb.MaxPoolSize)
		}
		return size, nil
	}
}
