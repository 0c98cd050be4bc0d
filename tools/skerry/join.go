package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/ports"
)

const maxTokenBytes = 16 << 10

// enrolled is what init or join has made of a host.
type enrolled struct {
	Dir      string       `json:"dir"`
	Members  []api.Member `json:"members"`
	AdminKey string       `json:"adminKey,omitempty"`
}

func describeHost(host join.Host) (enrolled, error) {
	result := enrolled{Dir: string(host)}
	places, err := host.Places()
	for _, role := range join.Roles {
		if places[role] == nil {
			continue
		}
		creds, err := identity.Load(identity.Dir(host.Dir(role)), role)
		if err != nil {
			return result, err
		}
		result.Members = append(result.Members, api.Member{Name: creds.Name, Role: string(role), Region: creds.Region, Address: places[role].Address})
	}
	return result, err
}

func showHost(t *table, host enrolled) {
	t.row("NAME", "ROLE", "REGION", "ADDRESS")
	for _, m := range host.Members {
		t.row(m.Name, m.Role, m.Region, m.Address)
	}
	t.row()
	if host.AdminKey != "" {
		t.row("Keep this key safe. It opens everything, and backups need it:")
		t.row("  export SKERRY_ADMIN_KEY=" + host.AdminKey)
	}
	t.row("Start each role's own command or unit, or all of them with: skerry serve --dir " + host.Dir)
}

// parseRoles returns them in the order of enrol.Roles.
func parseRoles(flag string, names []string) (roles []identity.Role, _ error) {
	for i, name := range names {
		names[i] = strings.ToLower(strings.TrimSpace(name))
		if !slices.Contains(join.Roles, identity.Role(names[i])) {
			return nil, fmt.Errorf("--%s: %.80q is not gateway, scheduler or node", flag, name)
		}
	}
	return slices.DeleteFunc(slices.Clone(join.Roles), func(role identity.Role) bool { return !slices.Contains(names, string(role)) }), nil
}

// parseOwnAddress reads HOST or HOST:PORT, and checks that it is this host's.
func parseOwnAddress(text string) (ports.Address, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		text = net.JoinHostPort(strings.Trim(text, "[]"), strconv.Itoa(join.DefaultPort))
	}
	address, err := ports.Parse(text)
	if err != nil {
		return address, fmt.Errorf("--address: %w", err)
	}
	if address.Port > 65536-2*ports.Span {
		return address, fmt.Errorf("--address: a host needs %d ports from %d on", 2*ports.Span, address.Port)
	}
	if ip, err := netip.ParseAddr(address.Host); err == nil && ip.IsUnspecified() {
		return address, errors.New("--address has to be one at which the other members reach this host")
	}
	probe, err := net.Listen("tcp", net.JoinHostPort(address.Host, "0"))
	if err != nil {
		return address, fmt.Errorf("--address has to be one of this host's own: %w", err)
	}
	return address, probe.Close()
}

func initCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "init", Short: "Make a deployment, with this host as its first",
		Long: "Make a deployment's authority and admin key, and this host's credentials. Other hosts then use `skerry join`.\n" +
			"In a directory that has joined or made one, it only changes --address or --position, for the next start."}
	flags := cmd.Flags()
	var f join.Founding
	dir := flags.String("dir", hostDir, "`DIR` for all state")
	address := flags.String("address", defaultInternal.Host, "`HOST[:PORT]` at which other members reach this host; it uses six ports from 7400")
	roles := flags.StringSlice("roles", []string{"gateway", "scheduler", "node"}, "what this host runs")
	flags.StringVar(&f.Region, "region", defaultRegion, "the first region's `NAME`, which cannot change later")
	flags.Var((*pointFlag)(&f.Position), "position", "where that is")
	flags.DurationVar(&f.Lifetime, "certificate-lifetime", join.DefaultLifetime, "how long each member's certificate lasts; it is renewed after a third of that")
	return report(cmd, func(context.Context, []string) (_ enrolled, err error) {
		host := join.Host(*dir)
		f.Address, err = parseOwnAddress(*address)
		if err != nil {
			return enrolled{}, err
		}
		if f.Roles, err = parseRoles("roles", *roles); err != nil {
			return enrolled{}, err
		}
		places, err := host.Places()
		if err != nil {
			return enrolled{}, err
		}
		if places[identity.Scheduler] != nil || len(places) > 0 && !host.HasAuthority() {
			return moveHost(cmd, host, f)
		}
		if _, err := host.Found(f); err != nil {
			return enrolled{}, err
		}
		result, err := describeHost(host)
		authority, openErr := identity.OpenAuthority(host.AuthorityDir())
		if err := errors.Join(err, openErr); err != nil {
			return result, err
		}
		result.AdminKey, err = authority.AdminKey()
		return result, err
	}, showHost)
}

func moveHost(cmd *cobra.Command, host join.Host, f join.Founding) (enrolled, error) {
	var address *ports.Address
	var position *geo.Point
	flags := cmd.Flags()
	ifGiven(flags, "address", &address, &f.Address)
	ifGiven(flags, "position", &position, &f.Position)
	was, err := describeHost(host)
	isElsewhere := func(m api.Member) bool { return m.Region != "" && m.Region != f.Region }
	if err != nil {
		return was, err
	}
	if address == nil && position == nil || flags.Changed("certificate-lifetime") || flags.Changed("roles") && len(f.Roles) != len(was.Members) ||
		flags.Changed("region") && slices.ContainsFunc(was.Members, isElsewhere) {
		return was, fmt.Errorf("%s is part of a deployment already, as %s; only its --address and --position can change", host, was.Members[len(was.Members)-1].Name)
	}
	if err := host.Move(address, position); err != nil {
		return was, err
	}
	return describeHost(host)
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "join TOKEN", Short: "Give this host the roles that a token is for", Args: cobra.ExactArgs(1),
		Long: "Get this host's certificates with a token from `skerry token create`. With - for TOKEN, it is read from standard input."}
	flags := cmd.Flags()
	dir := flags.String("dir", hostDir, "`DIR` for all state")
	address := flags.String("address", "", "`HOST[:PORT]` at which other members reach this host (default: the one that it reaches them from, and port 7400)")
	name := flags.String("name", "", "the member's `NAME`; with several roles, each has its role added (default: REGION-ROLE-NUMBER)")
	timeout := flags.Duration("timeout", 30*time.Second, "how long to wait for the deployment")
	return report(cmd, func(ctx context.Context, args []string) (enrolled, error) {
		token, err := readToken(args[0])
		if err != nil {
			return enrolled{}, err
		}
		names := map[identity.Role]string{}
		for _, role := range token.Roles {
			if *name == "" {
				break
			}
			names[identity.Role(role)] = *name
			if len(token.Roles) > 1 {
				names[identity.Role(role)] += "-" + role
			}
			if err := ids.CheckName(role, names[identity.Role(role)]); err != nil {
				return enrolled{}, fmt.Errorf("--name: %w", err)
			}
		}
		own, err := addressTowards(*address, token)
		if err != nil {
			return enrolled{}, err
		}
		ctx, cancel := context.WithTimeout(ctx, *timeout)
		defer cancel()
		if _, err := join.Host(*dir).Join(ctx, token, own, names); err != nil {
			return enrolled{}, err
		}
		return describeHost(join.Host(*dir))
	}, showHost)
}

func readToken(text string) (*joinpb.Token, error) {
	if text == "-" {
		data, err := io.ReadAll(io.LimitReader(os.Stdin, maxTokenBytes))
		text = string(data)
		if err != nil {
			return nil, err
		}
	}
	return join.ParseToken(text)
}

// addressTowards returns the address that was given, or else the one that has the route to the deployment.
func addressTowards(given string, token *joinpb.Token) (ports.Address, error) {
	var routed *net.UDPAddr
	for _, address := range token.Addresses {
		if conn, err := net.Dial("udp", address); err == nil { // it sends nothing
			routed, _ = conn.LocalAddr().(*net.UDPAddr)
			conn.Close()
			break
		}
	}
	if given == "" && routed == nil {
		return ports.Address{}, fmt.Errorf("this host has no route to the deployment at %s", strings.Join(token.Addresses, ", "))
	}
	if given == "" {
		return ports.Address{Host: routed.IP.String(), Port: join.DefaultPort}, nil
	}
	own, err := parseOwnAddress(given)
	if err == nil && routed != nil && !routed.IP.IsLoopback() && net.ParseIP(own.Host).IsLoopback() {
		err = fmt.Errorf("--address: the other members cannot reach %s; try %s", own.Host, routed.IP)
	}
	return own, err
}
