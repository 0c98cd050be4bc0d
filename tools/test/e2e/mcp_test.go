//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func testOfficialMCPClient(w world) {
	_, key := w.newKey("--tenant=agent")
	_, strangers := w.newKey("--tenant=other-agent")
	other := w.addGateway()
	w.eventually("the other gateway knows the keys", func() bool {
		_, err := skerry.New(other, strangers.Secret).Regions(w.Context())
		return err == nil
	})
	w.Log(w.exec("env", "SKERRY="+program,
		"MCP_KEY="+key.Secret, "STRANGERS_KEY="+strangers.Secret, "OTHER_GATEWAY="+other,
		filepath.Join(repo, ".tools", "mcp", "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "agent"))
}

// testMCPAtTheGateway restarts the gateway.
func testMCPAtTheGateway(w world) {
	tenant, key := w.newKey("--tenant=travelling-agent")
	post := func(body string, headers ...string) reply {
		return w.http("POST", "/mcp", body, append([]string{"X-API-Key: " + key.Secret, "Content-Type: application/json",
			"Accept: application/json, text/event-stream", "Skerry-Location: " + paris}, headers...)...)
	}
	const initialize = `{"jsonrpc": "2.0", "id": 0, "method": "initialize",
		"params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}}`
	session := "Mcp-Session-Id: " + post(initialize).header.Get("Mcp-Session-Id")
	call := func(tool, arguments string) reply {
		const request = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`
		return post(fmt.Sprintf(request, tool, arguments), session)
	}
	w.equal(post(initialize, "X-API-Key: ", "Authorization: Bearer e2b_wrong").status, http.StatusUnauthorized)
	w.equal(post("["+initialize+"]").status, http.StatusBadRequest)
	w.equal(post(strings.Repeat(" ", 8<<20)+initialize).status, http.StatusRequestEntityTooLarge)
	w.contains(w.http("POST", "/mcp?idle=1ms", initialize).body, "idle must be")

	w.contains(call("run_code", `{"code": "x = 21"}`).body, "Started fra")
	w.restart("gateway")
	w.contains(call("run_code", `{"code": "x * 2"}`).body, `result:\n42`)

	w.skerry("tenants", "set", "travelling-agent", "--max-sandboxes=1")
	w.contains(call("create_sandbox", "{}").body, `"isError":true`, "limit of 1", "kill_sandbox")
	var created []api.AuditEvent
	for line := range strings.Lines(w.skerry("audit", "--tenant=travelling-agent")) {
		var e api.AuditEvent
		w.check(json.Unmarshal([]byte(line), &e))
		if e.Action == "POST /v2/sandboxes" {
			created = append(created, e)
		}
	}
	w.equal(fmt.Sprint(created[0].KeyID, created[0].Client, created[0].Created),
		fmt.Sprint(key.ID, "127.0.0.1", tenant.listed()))

	// Closing a session leaves a sandbox that others may have found by its name.
	w.skerry("tenants", "set", "travelling-agent", "--max-sandboxes=2")
	first := session
	session = "Mcp-Session-Id: " + post(initialize).header.Get("Mcp-Session-Id")
	w.lacks(call("create_sandbox", `{"name": "shared"}`).body, `"isError":true`)
	w.equal(w.http("DELETE", "/mcp", "", "X-API-Key: "+key.Secret, session).status, http.StatusNoContent)
	w.check(tenant.client.Kill(w.Context(), "shared"))
	session = first

	// A call counts once, however many it makes.
	w.skerry("tenants", "set", "travelling-agent", "--requests-per-second=1")
	w.contains(call("run_code", `{"code": "x"}`).body, `result:\n21`)
	w.eventually("it is refused", func() bool { return post(initialize).status == http.StatusTooManyRequests })
}
