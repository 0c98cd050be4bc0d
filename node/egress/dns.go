package egress

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/proto/networkpb"
)

const (
	dnsPort       = 53
	maxQueryBytes = 1232
	dnsIdle       = 30 * time.Second
	// maxRecords is how much of an answer is read. A guest may own the name, and each
	// address costs the node a check.
	maxRecords = 32

	// A sandbox's lookups wait their turn, since the operator's resolver serves others too.
	lookupsPerSecond = 200
	lookupBurst      = 1000
)

// askedUpstream are the types of record that a guest can get. The others come back
// empty: a guest has no IPv6, HTTPS records would invite QUIC and hide names, and
// PTR records would map the operator's network.
var askedUpstream = []uint16{
	dns.TypeA, dns.TypeCNAME, dns.TypeMX, dns.TypeNS, dns.TypeSOA, dns.TypeSRV, dns.TypeTXT, dns.TypeCAA, dns.TypeNAPTR,
}

// placeholderAddrs are the addresses of names that only the operator's proxy can resolve.
var placeholderAddrs = netip.MustParsePrefix("198.18.0.0/15")

var (
	errNoSuchName = errors.New("there is no such name")
	errNoAddress  = errors.New("the name has no IPv4 address")

	onlyTCP = policy.Verdict{Operators: true, Rule: "only TCP and DNS leave a sandbox"}
)

// receive takes a datagram, which it does not keep.
func (s *SandboxProxy) receive(datagram []byte, to netip.AddrPort, send func([]byte)) {
	switch {
	case to.Port() != dnsPort:
		s.note("udp", policy.Destination{Addr: to.Addr()}, to.Port(), onlyTCP, nil)
	case !s.begin():
		s.note("dns", policy.Destination{}, 0, tooBusy, nil)
	default:
		query := slices.Clone(datagram)
		s.proxy.working.Go(func() {
			defer s.end()
			if answer := s.answer(s.proxy.ctx, query, false); answer != nil {
				send(answer)
			}
		})
	}
}

// serveDNS answers the queries on a TCP connection.
func (s *SandboxProxy) serveDNS(ctx context.Context, conn net.Conn) {
	for buffer := make([]byte, maxQueryBytes); ; {
		_ = conn.SetDeadline(time.Now().Add(dnsIdle))
		var length uint16
		if binary.Read(conn, binary.BigEndian, &length) != nil || length > maxQueryBytes {
			return
		}
		if _, err := io.ReadFull(conn, buffer[:length]); err != nil {
			return
		}
		answer := s.answer(ctx, buffer[:length], true)
		if answer == nil {
			return
		}
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...)); err != nil {
			return
		}
	}
}

// answer returns nil for what is not a query.
func (s *SandboxProxy) answer(ctx context.Context, packet []byte, overTCP bool) []byte {
	query := new(dns.Msg)
	if query.Unpack(packet) != nil || query.Response || query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 {
		return nil
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	reason := s.fillReply(ctx, query.Question[0], reply)
	size := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		size = min(int(options.UDPSize()), maxQueryBytes)
		reply.SetEdns0(maxQueryBytes, false)
		if reason != "" {
			blocked := &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: fmt.Sprintf("%.200s", reason)}
			reply.IsEdns0().Option = []dns.EDNS0{blocked}
		}
	}
	if overTCP {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	packet, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packet
}

// fillReply returns the rule that refused the question, if one did.
func (s *SandboxProxy) fillReply(ctx context.Context, q dns.Question, reply *dns.Msg) (rule string) {
	name, valid := networkpb.HostName(q.Name)
	cfg := s.await(ctx)
	switch {
	case cfg == nil:
		reply.Rcode = dns.RcodeServerFailure
		return ""
	case !valid || q.Qclass != dns.ClassINET:
		reply.Rcode = dns.RcodeNameError
		return ""
	}
	var problem error
	verdict := cfg.CheckName(name)
	asked := slices.Contains(askedUpstream, q.Qtype)
	if verdict.Allowed && asked {
		reply.Answer, verdict, problem = s.lookup(ctx, name, q.Qtype, verdict)
	}
	isNewRefusal := !verdict.Allowed && q.Qtype != dns.TypeAAAA // one of those comes with each A
	if asked || isNewRefusal {
		s.note("dns", policy.Destination{Name: name, Resolved: true}, 0, verdict, problem)
	}
	switch {
	case !verdict.Allowed: // a resolver would try again after REFUSED
		reply.Rcode = dns.RcodeNameError
		return verdict.Rule
	case errors.Is(problem, errNoSuchName):
		reply.Rcode = dns.RcodeNameError
	case problem != nil:
		reply.Rcode = dns.RcodeServerFailure
	}
	return ""
}

// lookup resolves a name that is allowed. It leaves out the addresses that the
// guard refuses, and if those are all, its verdict replaces the name's.
func (s *SandboxProxy) lookup(
	ctx context.Context, name string, kind uint16, verdict policy.Verdict,
) (records []dns.RR, _ policy.Verdict, _ error) {
	if s.proxy.uplink.ProxyResolves {
		return s.placeholder(name, kind), verdict, nil
	}
	if err := s.lookups.Wait(ctx); err != nil {
		return nil, verdict, err
	}
	answer, err := s.proxy.uplink.Lookup(ctx, name, kind)
	if err != nil {
		return nil, verdict, err
	}
	if answer.Rcode == dns.RcodeNameError {
		return nil, verdict, errNoSuchName
	}
	refusal := verdict
	reachable := false
	for _, record := range answer.Answer[:min(len(answer.Answer), maxRecords)] {
		a, isAddress := record.(*dns.A)
		if !isAddress || kind != dns.TypeA {
			if found := record.Header().Rrtype; found == kind || found == dns.TypeCNAME {
				records = append(records, record)
			}
			continue
		}
		addr, ok := netip.AddrFromSlice(a.A.To4())
		if !ok {
			continue
		}
		if v := s.proxy.guard.Check(addr); !v.Allowed {
			refusal = v
			continue
		}
		s.names.add(name, addr, time.Duration(a.Hdr.Ttl)*time.Second)
		records = append(records, a)
		reachable = true
	}
	if !reachable && !refusal.Allowed {
		return nil, refusal, nil
	}
	return records, verdict, nil
}

// placeholder makes the address from the name, so that it is the same on every node.
func (s *SandboxProxy) placeholder(name string, kind uint16) []dns.RR {
	if kind != dns.TypeA {
		return nil
	}
	sum := sha256.Sum256([]byte(name))
	addr := placeholderAddrs.Addr().As4()
	addr[1], addr[2], addr[3] = addr[1]|sum[0]&1, sum[1], sum[2]
	s.names.add(name, netip.AddrFrom4(addr), maxRemembered)
	header := dns.RR_Header{Name: name + ".", Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 60}
	return []dns.RR{&dns.A{Hdr: header, A: addr[:]}}
}

// resolve returns at least one address of a name that is allowed, or else a refusal or an error.
func (s *SandboxProxy) resolve(ctx context.Context, name string) (addrs []netip.Addr, _ policy.Verdict, _ error) {
	records, verdict, err := s.lookup(ctx, name, dns.TypeA, policy.Verdict{Allowed: true})
	for _, record := range records {
		if a, ok := record.(*dns.A); ok {
			addrs = append(addrs, netip.AddrFrom4([4]byte(a.A.To4())))
		}
	}
	if len(addrs) == 0 && verdict.Allowed && err == nil {
		err = errNoAddress
	}
	return addrs, verdict, err
}
