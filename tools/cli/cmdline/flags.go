package cmdline

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
)

// PointFlag is LAT,LON.
type PointFlag geo.Point

// Type implements pflag.Value.
func (f *PointFlag) Type() string { return "LAT,LON" }

// String implements pflag.Value.
func (f *PointFlag) String() string { return geo.Point(*f).String() }

// Set implements pflag.Value.
func (f *PointFlag) Set(text string) error {
	point, err := geo.ParsePoint(text)
	*f = PointFlag(point)
	return err
}

// URLFlag is an HTTP or HTTPS URL, with no slash at its end.
type URLFlag string

// Type implements pflag.Value.
func (f *URLFlag) Type() string { return "URL" }

// String implements pflag.Value.
func (f *URLFlag) String() string { return string(*f) }

// Set implements pflag.Value.
func (f *URLFlag) Set(text string) error {
	if !isBaseURL(text) {
		return errors.New("it must be like https://api.example.com")
	}
	*f = URLFlag(strings.TrimRight(text, "/"))
	return nil
}

func isBaseURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || strings.ContainsAny(text, "?#") {
		return false
	}
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Host != "" && u.User == nil
}

// NormalizeRoles puts the names that a flag was given in lower case, and checks that each is a role.
func NormalizeRoles(flag string, names []string) error {
	for i, name := range names {
		names[i] = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains([]string{"gateway", "scheduler", "node"}, names[i]) {
			return fmt.Errorf("--%s: %.80q is not gateway, scheduler or node", flag, name)
		}
	}
	return nil
}

// FoldRegionFlags makes every --region under root take a name in any letter case.
func FoldRegionFlags(root *cobra.Command) {
	Walk(root, func(cmd *cobra.Command) {
		if flag := cmd.Flags().Lookup("region"); flag != nil {
			flag.Value = regionFlag{flag.Value}
		}
	})
}

// regionFlag takes a region's name in any letter case.
type regionFlag struct{ pflag.Value }

func (f regionFlag) Set(text string) error { return f.Value.Set(api.RegionName(text)) }

func (f regionFlag) String() string {
	if f.Value == nil { // pflag asks a zero value
		return ""
	}
	return f.Value.String()
}
