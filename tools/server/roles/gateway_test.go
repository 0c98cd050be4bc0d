package roles

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"skerry.dev/skerry/gateway/certs/certstest"
)

// checkedGateway calls nobody.
func checkedGateway(args string) (*Gateway, error) {
	flags := pflag.NewFlagSet("gateway", pflag.ContinueOnError)
	cfg := new(Gateway)
	cfg.AddFlags(flags)
	if err := flags.Parse(strings.Fields(args)); err != nil {
		return nil, err
	}
	return cfg, cfg.Check()
}

func TestGatewayNames(t *testing.T) {
	const hook = " --acme-dns-hook=true"
	for args, want := range map[string]string{
		"--domain=Example.Test.:443" + hook:                  "https://api.example.test example.test [*.example.test]",
		"--domain=a.test:8443":                               "https://api.a.test:8443 a.test:8443 [api.a.test]",
		"--domain=a.test --sandbox-domain=b.test:444" + hook: "https://api.a.test a.test [api.a.test *.b.test]",
		"--public-url=https://api.a.test/" + hook:            "https://api.a.test a.test [*.a.test]",
		"--public-url=https://a.test --domain=a.test" + hook: "https://a.test a.test [a.test *.a.test]",
		"--public-url=https://a.test" + hook:                 "https://a.test  [a.test]",
	} {
		cfg, err := checkedGateway("--acme-email=ops@example.test " + args)
		if err != nil {
			t.Fatalf("%s: %v", args, err)
		}
		names := cfg.names()
		acme, _ := cfg.tls.acme.read(names)
		if got := fmt.Sprint(names.url, " ", names.domain, " ", acme.Names); got != want {
			t.Errorf("%s: got %s, want %s", args, got, want)
		}
	}
}

func TestBadGatewayFlagsAreNamed(t *testing.T) {
	ca := certstest.NewCA(t)
	one, other := ca.Issue(time.Hour, "a.test"), ca.Issue(time.Hour, "a.test")
	const acme = "--acme-email=ops@example.test --domain=a.test "
	for args, want := range map[string]string{
		"--listen=3000":              "--listen: ",
		"--domain=*.a.test":          "no scheme and no *",
		"--domain=https://a.test":    "no scheme and no *",
		"--sandbox-domain=10.0.0.1":  "like example.com",
		"--stall-timeout=0":          "--stall-timeout: it must be at least 1s",
		"--drain-delay=-1s":          "--drain-delay: ",
		"--max-streams=0":            "--max-streams: ",
		"--tls-cert=" + one.CertFile: "needs a --tls-key",
		"--tls-cert=" + one.CertFile + " --tls-key=" + other.KeyFile: "does not match",
		"--tls-cert=" + one.CertFile + " --tls-key=/missing":         "--tls-key: ",
		"--acme-dns-hook=true":                                     "--acme-email: it turns ACME on",
		"--acme-email=ops@example.test":                            "give --domain",
		"--acme-email=ops --domain=a.test":                         "not an address",
		acme + "--tls-cert=" + one.CertFile:                        "either this or --tls-cert",
		acme + "--acme-ca=http://ca.test":                          "--acme-ca: ",
		acme + "--acme-ca-bundle=" + one.KeyFile:                   "no certificate in PEM",
		acme + "--acme-eab=" + one.KeyFile:                         "KEY_ID:HMAC_KEY",
		acme + "--acme-dns-hook=" + one.KeyFile:                    "--acme-dns-hook: ",
		acme + "--acme-dns-alias=b.test":                           "--acme-dns-alias: ",
		acme + "--acme-dns-server=ns.test:53":                      "--acme-dns-key",
		acme + "--acme-dns-server=ns.test --acme-dns-key=k":        "ns1.example.com:53",
		acme + "--acme-dns-server=ns.test:53 --acme-dns-key=/none": "--acme-dns-key: ",
	} {
		if _, err := checkedGateway(args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", args, err, want)
		}
	}
}
