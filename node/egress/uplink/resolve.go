package uplink

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	// lookupTimeout is for each of lookupTries. A guest asks again after 5 s.
	lookupTimeout = 1500 * time.Millisecond
	lookupTries   = 3
	maxDatagram   = 1232
)

// systemResolvers follows /etc/resolv.conf.
type systemResolvers struct {
	mu      sync.Mutex
	read    time.Time
	servers []netip.AddrPort
}

func (s *systemResolvers) get() []netip.AddrPort {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.read) < 5*time.Second {
		return s.servers
	}
	s.read = time.Now()
	s.servers = nil
	if config, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		for _, server := range config.Servers {
			if addr, err := netip.ParseAddr(server); err == nil {
				s.servers = append(s.servers, netip.AddrPortFrom(addr, 53))
			}
		}
	}
	return s.servers
}

// Lookup asks the upstream resolvers one question, which is all that they see of
// a guest's query. A name that does not exist is an answer, and no error.
func (u *Uplink) Lookup(ctx context.Context, name string, kind uint16) (*dns.Msg, error) {
	servers := u.Resolvers
	if len(servers) == 0 {
		servers = u.system.get()
	}
	err := errors.New("the host has no resolver; an operator names one with --dns")
	for try := 0; try < lookupTries && len(servers) > 0 && ctx.Err() == nil; try++ {
		query := new(dns.Msg).SetQuestion(name+".", kind).SetEdns0(maxDatagram, false)
		server := servers[try%len(servers)].String()
		answer, askErr := u.ask(ctx, "udp", server, query)
		if answer != nil && answer.Truncated {
			answer, askErr = u.ask(ctx, "tcp", server, query)
		}
		switch {
		case askErr != nil: // it names the operator's addresses
			err = errors.New("the host's resolver did not answer")
		case answer.Rcode != dns.RcodeSuccess && answer.Rcode != dns.RcodeNameError:
			err = errors.New("the host's resolver answered " + dns.RcodeToString[answer.Rcode])
		default:
			return answer, nil
		}
	}
	return nil, err
}

func (u *Uplink) ask(ctx context.Context, network, server string, query *dns.Msg) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	answer, _, err := (&dns.Client{Net: network, Dialer: &u.dialer}).ExchangeContext(ctx, query, server)
	return answer, err
}

// dialResolver is for the name of the operator's own proxy.
func (u *Uplink) dialResolver(ctx context.Context, network, server string) (net.Conn, error) {
	if len(u.Resolvers) > 0 {
		server = u.Resolvers[0].String()
	}
	return u.dialer.DialContext(ctx, network, server)
}
