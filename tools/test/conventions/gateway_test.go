package conventions

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const gatewayPath = "skerry.dev/skerry/gateway"

// gatewayBelowHandlers are the packages that handlers share.
var gatewayBelowHandlers = []string{
	"auth", "calls", "catalog", "clientinfo", "describe", "hostnames", "httpx", "netpolicy", "nodeclient", "router",
}

// gatewayImports says which of the gateway's packages each may import. A name that ends in a
// slash stands for every package below it. The root wires all of them, and none imports it.
var gatewayImports = []struct {
	pkg    string
	may    []string
	reason string
}{
	{"router", nil, "it decides where calls go, whoever makes them"},
	{"router/routertest", []string{"router"}, "it fakes only what is below the router"},
	{"httpx", nil, "every handler uses it, so it knows of none"},
	{"hostnames", nil, "it goes by a request and the configuration alone"},
	{"clientinfo", nil, "it goes by a request and the configuration alone"},
	{"nodeclient", nil, "it knows nodes, and not which of them a call is for"},
	{"audit", nil, "it is a file format"},
	{"front", nil, "it serves any handler"},
	{"certs", nil, "it serves any server"},
	{"certs/", []string{"certs/certstest"}, "they are the other side of what certs talks to"},
	{"restore", nil, "it has to work while the regions' leaders serve nothing else"},

	{"auth", []string{"httpx"}, "who a caller is must not depend on any region"},
	{"describe", []string{"router"}, "it only shows records"},
	{"netpolicy", []string{"auth", "hostnames", "httpx"}, "a policy is checked before any region is asked"},
	{"calls", []string{"auth", "httpx", "router"}, "it only joins a request to the router"},
	{"catalog", []string{"auth", "calls", "httpx", "router"}, "several groups of handlers look names up in it"},
	{
		"proxy", []string{"auth", "hostnames", "httpx", "nodeclient", "router"},
		"the data plane does not go through the control plane's handlers",
	},

	{"handlers/backups", []string{"auth", "httpx", "restore"}, "it leaves all the work to restore"},
	{"handlers/", gatewayBelowHandlers, "groups of handlers share code only through the packages below them"},
	{
		"console", append([]string{"console/terminal", "console/trends"}, gatewayBelowHandlers...),
		"it is one more group of handlers",
	},
	{"console/", nil, "they are parts of the console, and know nothing of the gateway"},
}

// gatewayBans are for all that a package depends on, also through others.
var gatewayBans = []struct{ pkg, banned, reason string }{
	{"router", "github.com/labstack/echo/v4", "a failover has to be read and tested without HTTP handlers"},
	{"nodeclient", "github.com/labstack/echo/v4", "streams bypass echo, so that nothing buffers them"},
}

func gatewayList(t *testing.T, args ...string) string {
	listing, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil || len(listing) == 0 {
		t.Fatalf("go list %v: %v", args, err)
	}
	return string(listing)
}

// gatewayRule returns the first that is for a package.
func gatewayRule(pkg string) (may []string, reason string) {
	for _, rule := range gatewayImports {
		if rule.pkg == pkg || strings.HasSuffix(rule.pkg, "/") && strings.HasPrefix(pkg, rule.pkg) {
			return rule.may, rule.reason
		}
	}
	return nil, "it has no entry in gatewayImports"
}

func TestGatewayPackagesImportOnlyThoseBelowThem(t *testing.T) {
	listing := gatewayList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, gatewayPath+"/...")
	for line := range strings.Lines(listing) {
		paths := strings.Fields(line)
		from, isBelowRoot := strings.CutPrefix(paths[0], gatewayPath+"/")
		if !isBelowRoot {
			continue
		}
		may, reason := gatewayRule(from)
		for _, path := range paths[1:] {
			to := strings.TrimPrefix(path, gatewayPath+"/")
			if strings.HasPrefix(path, gatewayPath) && !slices.Contains(may, to) {
				t.Errorf("gateway/%s must not import %s: %s", from, path, reason)
			}
		}
	}
}

func TestGatewayPackagesDoWithoutWhatIsBanned(t *testing.T) {
	for _, ban := range gatewayBans {
		if slices.Contains(strings.Fields(gatewayList(t, "-deps", gatewayPath+"/"+ban.pkg)), ban.banned) {
			t.Errorf("gateway/%s must not depend on %s: %s", ban.pkg, ban.banned, ban.reason)
		}
	}
}
