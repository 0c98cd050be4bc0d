package usercmd

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// ruleFlags gathers the headers that a node adds to a sandbox's requests, by host.
type ruleFlags map[string]map[string]string

func (f ruleFlags) set(host, header, value string) {
	host = strings.ToLower(host)
	if f[host] == nil {
		f[host] = map[string]string{}
	}
	f[host][strings.ToLower(header)] = value
}

// addTo also allows the hosts, which a rule alone does not.
func (f ruleFlags) addTo(egress *api.Egress) {
	egress.Rules = map[string][]api.Rule{}
	for _, host := range slices.Sorted(maps.Keys(f)) {
		egress.Rules[host] = []api.Rule{{Transform: api.Transform{Headers: f[host]}}}
		egress.AllowOut = append(egress.AllowOut, host)
	}
}

var (
	secretPattern = regexp.MustCompile(`^\s*([\w.-]+)\s*=\s*([^\s:/=]+)\s*(?::\s*([A-Za-z][\w-]*)\s*)?$`)
	headerPattern = regexp.MustCompile(`^\s*([^\s:/=]+)\s*=\s*([A-Za-z][\w-]*)\s*:\s*(.*?)\s*$`)
)

// secretFlag is NAME=HOST[:HEADER].
type secretFlag ruleFlags

func (f secretFlag) Type() string { return "NAME=HOST[:HEADER]" }

func (f secretFlag) String() string { return "" }

func (f secretFlag) Set(text string) error {
	match := secretPattern.FindStringSubmatch(text)
	if match == nil {
		return errors.New("it must name a secret and a host, as in token=api.example.com or key=api.example.com:x-api-key")
	}
	host, header := match[2], match[3]
	value := "${e2b.secrets." + strings.ToLower(match[1]) + "}"
	if header == "" {
		header, value = "Authorization", "Bearer "+value
	}
	ruleFlags(f).set(host, header, value)
	return nil
}

// headerFlag is HOST=HEADER:VALUE.
type headerFlag ruleFlags

func (f headerFlag) Type() string { return "HOST=HEADER:VALUE" }

func (f headerFlag) String() string { return "" }

func (f headerFlag) Set(text string) error {
	match := headerPattern.FindStringSubmatch(text)
	if match == nil {
		return errors.New("it must be like 'api.example.com=Authorization: Basic ${e2b.secrets.NAME}'")
	}
	ruleFlags(f).set(match[1], match[2], match[3])
	return nil
}
