package conventions

import "slices"

const roles = "gateway/... scheduler/... node/..."

var folderRules = []rule{
	{
		from: "proto/... geo/...", never: roles + " region/... sdk/... tools/...",
		why: "all roles and the SDK share these, so they depend on none of them",
	},
	{from: "proto/...", never: "geo/...", why: "proto depends on nothing of ours"},
	{from: "geo/...", never: "proto/...", why: "geo depends on nothing of ours"},
	{
		from: "region/...", never: roles + " sdk/... tools/...",
		why: "region joins the roles, so it depends on none of them",
	},
	{from: "gateway/...", never: "scheduler/... node/... sdk/... tools/...", why: rolesMeet},
	{from: "scheduler/...", never: "gateway/... node/... sdk/... tools/...", why: rolesMeet},
	{from: "node/...", never: "gateway/... scheduler/... geo/... sdk/... tools/...", why: rolesMeet},
	{from: "sdk/...", never: roles + " region/... tools/...", why: "clients reach a deployment only through its API"},
}

const rolesMeet = "the roles are upgraded at different times, so all that they share is in proto or region"

var regionRules = []rule{
	{
		from: anything, exceptFrom: "region/consensus/... scheduler/... tools/ops/rebuild tools/test/...",
		never: "region/consensus/raftlog region/consensus/federation",
		why:   "only schedulers vote, and only the restore tools open a stopped log; others use package directory",
	},
	{
		from: "region/consensus/raftlog region/consensus/backup", never: "region/consensus/federation",
		why: "logs and backups serve both kinds of Raft group, so they know neither state machine",
	},
	{
		from: "region/...", exceptFrom: "region/consensus/...", never: "region/consensus/...",
		why: "transport, membership and the client have to work while there is no Raft leader",
	},
	{
		from: "region/...", never: "region/regionclient",
		why: "the client of the schedulers is the top layer of region",
	},
	{
		from: "region/transport/...", never: "region/membership/...",
		except: "region/membership/identity region/membership/ports",
		why:    "transport carries bytes between processes, whoever is a member",
	},
	{
		from:  "region/membership/identity region/membership/lease region/membership/ports region/telemetry",
		never: "region/...",
		why:   "nearly every package uses these, so they have to be leaves",
	},
	{
		from: "gateway/...", never: "region/transport/bus region/membership/gossip region/membership/keys",
		why: "NATS, gossip and the key service stay inside one region, and a gateway belongs to none",
	},
	{
		from: "node/...", never: "region/membership/directory region/regionclient",
		why: "a node learns what it needs from its own leader, and never has every tenant's keys and secrets",
	},
}

const schedulerLayers = `eventlog state placement labels homes term nodes peers leases storage egress volumes builds
	copies expiry durable timelines lifecycle listing webhooks nodesync drain quarantine status leader rpc`

var schedulerRules = slices.Concat(layers("scheduler", schedulerLayers), []rule{
	{
		from: "scheduler/...", exceptFrom: "scheduler",
		never: "scheduler region/transport/... region/membership/gossip region/membership/join",
		why:   "only the top package opens sockets, so that the simulation can run all the rest",
	},
	{
		from: "scheduler/...", exceptFrom: "scheduler scheduler/rpc", never: "region/fault",
		why: "a drill's fault is in the transport, or the drill would test a flag and not the protocol",
	},
	{
		from: "scheduler/state scheduler/eventlog", never: "region/...", except: "region/consensus/raftlog",
		why: "every voter has to make the same of an entry, so the record knows nothing of the world",
	},
})

// belowHandlers are the gateway's packages that its handlers share.
const belowHandlers = `gateway/auth gateway/calls gateway/catalog gateway/clientinfo gateway/describe gateway/hostnames
	gateway/httpx gateway/names gateway/netpolicy gateway/nodeclient gateway/router`

// inGateway returns a rule by which some packages may import only some others of the gateway's.
func inGateway(from, may, why string) rule {
	return rule{from: from, never: "gateway/...", except: may, why: why}
}

var gatewayRules = []rule{
	{
		from: "gateway/router gateway/nodeclient", never: "github.com/labstack/echo/v4",
		why: "a failover has to be read and tested without HTTP handlers, and nothing may buffer a stream",
	},
	inGateway("gateway/router gateway/nodeclient", "", "they decide where calls go, whoever makes them"),
	inGateway("gateway/httpx gateway/hostnames gateway/clientinfo", "", "they go by a request and the settings alone"),
	inGateway("gateway/front gateway/audit gateway/certs", "", "they serve any server"),
	inGateway("gateway/restore", "", "it has to work while the regions' leaders serve nothing else"),
	inGateway("gateway/auth", "gateway/httpx", "who a caller is must not depend on any region"),
	inGateway("gateway/names", "gateway/httpx gateway/router", "it keeps a name to one sandbox, whoever asks"),
	inGateway("gateway/describe", "gateway/router", "it only shows records"),
	inGateway("gateway/netpolicy", "gateway/auth gateway/hostnames gateway/httpx",
		"a policy is checked before any region is asked"),
	inGateway("gateway/calls gateway/catalog", "gateway/auth gateway/calls gateway/httpx gateway/router",
		"they only join a request to the router"),
	inGateway("gateway/proxy", "gateway/auth gateway/hostnames gateway/httpx gateway/nodeclient gateway/router",
		"the data plane does not go through the control plane's handlers"),
	inGateway("gateway/handlers/...", belowHandlers+" gateway/restore",
		"groups of handlers share code only through the packages below them"),
	inGateway("gateway/console", belowHandlers+" gateway/console/...", "it is one more group of handlers"),
	inGateway("gateway/console/terminal gateway/console/trends", "", "they know nothing of the gateway"),
}

const (
	nodeAgent = `node/reply node/sandboxes node/jobs node/transfer node/starter node/timeline node/capture node/capacity
	node/proxy node/webhook`
	// nodeSnapshots are the packages that a sandbox's state passes through.
	nodeSnapshots = "node/pool node/archive node/cache node/store/..."
)

const nodeLayers = "reply sandboxes jobs transfer starter timeline capture capacity proxy"

var nodeRules = slices.Concat(layers("node", nodeLayers), []rule{
	{from: "node/...", never: "node", why: "the top package wires the others together"},
	{
		from: "node/...", exceptFrom: "node node/sandboxes/sandboxestest " + nodeAgent, never: nodeAgent,
		why: "the agent's parts know nothing of placements, and so can be used and tested without them",
	},
	{
		from: "node/host/...", never: "node/runtime/... node/instance/... node/egress/... node/guest/...",
		except: "node/runtime/machine", // whose Group a cgroup is
		why:    "these wrap the host's kernel, whatever runs on it",
	},
	{
		from: "node/runtime/...", never: "node/instance/... node/egress/... " + nodeSnapshots,
		why: "a runtime owns only a machine's processes, and the node all that is around them",
	},
	{
		from: "node/...", never: "node/runtime/gvisor node/runtime/firecracker",
		why: "the node works with every runtime through package machine, and the command chooses one",
	},
	{
		from: "node/guest/...", never: "node/instance/... node/egress/... " + nodeSnapshots,
		why: "the daemon runs inside every sandbox, which must not get the host's code or its size",
	},
	{
		from: "node/...", exceptFrom: "node/guest/...", never: "node/guest/...",
		// A build adds an image's users as its guest would, and an isolate answers calls as a guest does.
		except: "node/guest/account node/guest/keepalive",
		why:    "snapshots keep old daemons running, so the host may rely only on what proto and link define",
	},
	{
		from: anything, exceptFrom: "node/worker/... node/isolate/workers/workerstest tools/test/...",
		never: "node/worker/...",
		why:   "engines and compilers run only inside a worker's machine, never in the node's agent",
	},
	{
		from: "node/worker/...", never: "node/... region/...", except: "node/worker/...",
		why: "snapshots keep old workers running, so they share only proto with the host",
	},
	{
		from: "node/cellapi/...", never: "node/...", except: "node/cellapi/...",
		why: "the guest's daemon shares it with the agent, and must not get the host's code",
	},
	{
		from: "node/sandboxes node/jobs node/proxy", never: nodeSnapshots,
		why: "epochs, leases and repeats are tested with no machine and no store",
	},
})

var toolRules = []rule{
	{
		from: anything, exceptFrom: "tools/test/...",
		never: "tools/test/... node/sandboxes/sandboxestest scheduler/state/statetest gateway/router/routertest " +
			"node/worker/engine/enginetest node/isolate/workers/workerstest",
		why: "shipped code must not bring test rigs into the binary",
	},
	{
		from: "tools/cli/...", never: roles + " region/... proto/stored/... tools/server/... tools/ops/...",
		why: "client commands reach a deployment only through its API, and have to compile for Windows and macOS",
	},
	{
		from: "tools/skerry", never: anything,
		except: "tools/cli/... tools/server/servercmd tools/server/hostconfig tools/ops/opscmd proto/release " +
			"github.com/spf13/cobra",
		why: "main only puts the commands together",
	},
	{
		from:  "tools/cli/... tools/server/... tools/ops/...",
		never: "tools/cli/usercmd tools/cli/admincmd tools/server/servercmd tools/ops/opscmd",
		why:   "only main imports commands; what two of them share belongs in a package of its own",
	},
	{
		from: "sdk/go/... proto/api/... proto/e2b/...", never: anything,
		except: "proto/api/... proto/e2b/... connectrpc.com/connect google.golang.org/protobuf/... " +
			"github.com/coder/websocket",
		why: "whatever the Go client imports ends up in its users' programs",
	},
}
