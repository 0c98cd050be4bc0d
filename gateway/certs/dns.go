package certs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/libdns/libdns"
	"github.com/miekg/dns"
)

const (
	updateTimeout = 30 * time.Second
	hookTimeout   = 2 * time.Minute
	// tsigFudge is how many seconds two clocks may differ.
	tsigFudge    = 300
	maxHookBytes = 2 << 10
)

// A Record is a challenge's TXT record. Both names end in a dot.
type Record struct{ Zone, Name, Value string }

// DNS changes a zone. It touches no other value of a name, since other gateways may be
// answering their own challenges there.
type DNS interface {
	Add(ctx context.Context, r Record) error
	Remove(ctx context.Context, r Record) error
}

// provider is a DNS as certmagic takes it.
type provider struct{ DNS }

func (p provider) AppendRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return forEach(ctx, zone, records, p.Add)
}

func (p provider) DeleteRecords(ctx context.Context, zone string, records []libdns.Record) ([]libdns.Record, error) {
	return forEach(ctx, zone, records, p.Remove)
}

func forEach(
	ctx context.Context, zone string, records []libdns.Record, change func(context.Context, Record) error,
) ([]libdns.Record, error) {
	for i, record := range records {
		rr := record.RR()
		if err := change(ctx, Record{zone, dns.Fqdn(libdns.AbsoluteName(rr.Name, zone)), rr.Data}); err != nil {
			return records[:i], err
		}
	}
	return records, nil
}

// Updates is a DNS that sends signed updates, as in RFC 2136.
type Updates struct {
	// Server is the zone's primary, as HOST:PORT.
	Server string
	Key    TSIGKey
}

// Add implements DNS.
func (u Updates) Add(ctx context.Context, r Record) error { return u.send(ctx, r, (*dns.Msg).Insert) }

// Remove implements DNS.
func (u Updates) Remove(ctx context.Context, r Record) error {
	return u.send(ctx, r, (*dns.Msg).Remove)
}

func (u Updates) send(ctx context.Context, r Record, change func(*dns.Msg, []dns.RR)) error {
	update := new(dns.Msg).SetUpdate(r.Zone)
	header := dns.RR_Header{Name: r.Name, Rrtype: dns.TypeTXT, Class: dns.ClassINET, Ttl: uint32(challengeTTL.Seconds())}
	change(update, []dns.RR{&dns.TXT{Hdr: header, Txt: []string{r.Value}}})
	update.SetTsig(u.Key.Name, u.Key.Algorithm, tsigFudge, time.Now().Unix())
	client := dns.Client{Net: "tcp", Timeout: updateTimeout, TsigSecret: map[string]string{u.Key.Name: u.Key.Secret}}
	reply, _, err := client.ExchangeContext(ctx, update, u.Server)
	if reply != nil && reply.Rcode != dns.RcodeSuccess {
		return fmt.Errorf("%s answered %s to an update of zone %s; "+
			"check the clocks, and that key %s is right and may change TXT records at %s",
			u.Server, dns.RcodeToString[reply.Rcode], r.Zone, u.Key.Name, r.Name)
	}
	if err != nil {
		return fmt.Errorf("updating zone %s at %s: %w", r.Zone, u.Server, err)
	}
	return nil
}

// A TSIGKey signs updates. Its name and algorithm end in a dot, and its secret is in base64.
type TSIGKey struct{ Name, Algorithm, Secret string }

var (
	bindName      = regexp.MustCompile(`(?m)^\s*key\s+"?([^"\s{]+)`)
	bindAlgorithm = regexp.MustCompile(`\balgorithm\s+"?([\w-]+)`)
	bindSecret    = regexp.MustCompile(`\bsecret\s+"([^"]+)"`)
)

// ReadTSIGKey reads a file that tsig-keygen has written, or one line of ALGORITHM:NAME:SECRET.
func ReadTSIGKey(path string) (TSIGKey, error) {
	data, err := readFile(path)
	if err != nil {
		return TSIGKey{}, err
	}
	parts := strings.Split(string(bytes.TrimSpace(data)), ":")
	name := bindName.FindSubmatch(data)
	algorithm := bindAlgorithm.FindSubmatch(data)
	secret := bindSecret.FindSubmatch(data)
	if name != nil && algorithm != nil && secret != nil {
		parts = []string{string(algorithm[1]), string(name[1]), string(secret[1])}
	}
	if len(parts) != 3 || slices.Contains(parts, "") {
		return TSIGKey{}, fmt.Errorf("%s must be what tsig-keygen writes, or one line of ALGORITHM:NAME:SECRET", path)
	}
	key := TSIGKey{Algorithm: dns.CanonicalName(parts[0]), Name: dns.CanonicalName(parts[1]), Secret: parts[2]}
	supported := []string{dns.HmacSHA1, dns.HmacSHA224, dns.HmacSHA256, dns.HmacSHA384, dns.HmacSHA512}
	if !slices.Contains(supported, key.Algorithm) {
		return TSIGKey{}, fmt.Errorf("the algorithm in %s is not supported; use hmac-sha256", path)
	}
	if _, err := base64.StdEncoding.DecodeString(key.Secret); err != nil {
		return TSIGKey{}, fmt.Errorf("the secret in %s is not in base64", path)
	}
	return key, nil
}

// Hook is a DNS that runs a program, as PROGRAM present|cleanup NAME VALUE.
type Hook string

// Add implements DNS.
func (h Hook) Add(ctx context.Context, r Record) error { return h.run(ctx, "present", r) }

// Remove implements DNS.
func (h Hook) Remove(ctx context.Context, r Record) error { return h.run(ctx, "cleanup", r) }

func (h Hook) run(ctx context.Context, verb string, r Record) error {
	ctx, cancel := context.WithTimeout(ctx, hookTimeout)
	defer cancel()
	var output head
	cmd := exec.CommandContext(ctx, string(h), verb, r.Name, r.Value)
	cmd.Env = append(os.Environ(), "ACME_ZONE="+r.Zone)
	cmd.Stdout = &output
	cmd.Stderr = &output
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s %s %s: %w: %q", h, verb, r.Name, cmp.Or(ctx.Err(), err), bytes.TrimSpace(output))
	}
	return nil
}

// head keeps the start of what is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), maxHookBytes-len(*h))]...)
	return len(p), nil
}
