// Package hosts gives a host's directory its roles, by making a deployment or joining one.
package hosts

import (
	"context"
	"fmt"
	"slices"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
	"skerry.dev/skerry/tools/cli/cmdline"
)

const (
	// DefaultDir is where a host keeps the state of its roles.
	DefaultDir = "/var/lib/skerry"
	// DefaultRegion names a first region that the operator has not.
	DefaultRegion = "local"
)

// DefaultAddress suits a deployment that has only one host.
var DefaultAddress = ports.Address{Host: "127.0.0.1", Port: join.DefaultPort}

// A Summary is what init or join has made of a host.
type Summary struct {
	Dir     string       `json:"dir"`
	Members []api.Member `json:"members"`
	// AdminKey is set only when a deployment has just been made.
	AdminKey string `json:"adminKey,omitempty"`
}

func describe(host join.Host) (Summary, error) {
	summary := Summary{Dir: string(host)}
	places, err := host.Places()
	if err != nil {
		return summary, err
	}
	for _, role := range join.Roles {
		if places[role] == nil {
			continue
		}
		creds, err := identity.Load(identity.Dir(host.Dir(role)), role)
		if err != nil {
			return summary, err
		}
		member := api.Member{Name: creds.Name, Role: string(role), Region: creds.Region, Address: places[role].Address}
		summary.Members = append(summary.Members, member)
	}
	return summary, nil
}

// ParseRoles reads the names that a flag was given, and returns them in the order of join.Roles.
func ParseRoles(flag string, names []string) (roles []identity.Role, _ error) {
	if err := cmdline.NormalizeRoles(flag, names); err != nil {
		return nil, err
	}
	for _, role := range join.Roles {
		if slices.Contains(names, string(role)) {
			roles = append(roles, role)
		}
	}
	return roles, nil
}

// CheckRegion refuses a region other than the one that a host is in. An empty one passes.
func CheckRegion(host join.Host, region string) error {
	for _, role := range []identity.Role{identity.Scheduler, identity.Node} {
		old, err := identity.Load(identity.Dir(host.Dir(role)), role)
		if err == nil && region != "" && old.Region != region {
			return fmt.Errorf("%s holds region %s; use --region %[2]s, or another --dir", host, old.Region)
		}
	}
	return nil
}

// IsInDeployment reports whether a host has made or joined one. A founding that was cut
// short before its scheduler does not count, so that it can be repeated.
func IsInDeployment(host join.Host) (bool, error) {
	places, err := host.Places()
	if err != nil {
		return false, err
	}
	hasJoined := len(places) > 0 && !host.HasAuthority()
	return hasJoined || places[identity.Scheduler] != nil, nil
}

// Init makes a deployment with this host as its first. If the host is in one already, it changes
// only its address or position. given reports whether a flag of `skerry init` was given.
func Init(host join.Host, f join.Founding, given func(flag string) bool) (Summary, error) {
	isMember, err := IsInDeployment(host)
	if err != nil {
		return Summary{}, err
	}
	if isMember {
		return move(host, f, given)
	}
	if _, err := host.Found(f); err != nil {
		return Summary{}, err
	}
	summary, err := describe(host)
	if err != nil {
		return summary, err
	}
	summary.AdminKey, err = AdminKey(host)
	return summary, err
}

// AdminKey returns the key of the deployment that a host has made.
func AdminKey(host join.Host) (string, error) {
	authority, err := identity.OpenAuthority(host.AuthorityDir())
	if err != nil {
		return "", err
	}
	return authority.AdminKey()
}

func move(host join.Host, f join.Founding, given func(flag string) bool) (Summary, error) {
	was, err := describe(host)
	if err != nil {
		return was, err
	}
	var address *ports.Address
	if given("address") {
		address = &f.Address
	}
	var position *geo.Point
	if given("position") {
		position = &f.Position
	}
	isElsewhere := func(m api.Member) bool { return m.Region != "" && m.Region != f.Region }
	changesNothing := address == nil && position == nil
	changesRoles := given("roles") && len(f.Roles) != len(was.Members)
	changesRegion := given("region") && slices.ContainsFunc(was.Members, isElsewhere)
	if changesNothing || changesRoles || changesRegion || given("certificate-lifetime") {
		return was, fmt.Errorf("%s is part of a deployment already, as %s; only its --address and --position can change",
			host, was.Members[len(was.Members)-1].Name)
	}
	if err := host.Move(address, position); err != nil {
		return was, err
	}
	return describe(host)
}

// JoinOptions are the flags of `skerry join`. Address and Name may be empty.
type JoinOptions struct {
	Address, Name string
	Timeout       time.Duration
}

// Join gives a host the roles that a token is for.
func Join(ctx context.Context, host join.Host, token *joinpb.Token, opts JoinOptions) (Summary, error) {
	names, err := memberNames(opts.Name, token.Roles)
	if err != nil {
		return Summary{}, err
	}
	own, err := addressTowards(opts.Address, token)
	if err != nil {
		return Summary{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, opts.Timeout)
	defer cancel()
	if _, err := host.Join(ctx, token, own, names); err != nil {
		return Summary{}, err
	}
	return describe(host)
}

// memberNames leaves the names to the deployment if none is given.
func memberNames(given string, roles []string) (map[identity.Role]string, error) {
	names := map[identity.Role]string{}
	if given == "" {
		return names, nil
	}
	for _, role := range roles {
		name := given
		if len(roles) > 1 {
			name += "-" + role
		}
		if err := ids.CheckName(role, name); err != nil {
			return nil, fmt.Errorf("--name: %w", err)
		}
		names[identity.Role(role)] = name
	}
	return names, nil
}
