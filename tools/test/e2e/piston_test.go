//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"

	"skerry.dev/skerry/proto/api"
)

func source(name, content string) api.PistonFile {
	return api.PistonFile{Name: name, Content: &content}
}

func pistonJob(language, code string) api.PistonJob {
	return api.PistonJob{Language: language, Files: []api.PistonFile{source("", code)}}
}

// A pistonClient has a tenant of its own, which has room for one sandbox.
type pistonClient struct {
	w   world
	key string
}

func (p pistonClient) encode(job api.PistonJob) string {
	job.Version = cmp.Or(job.Version, "*")
	job.CompileTimeout = cmp.Or(job.CompileTimeout, float64(waitLimit.Milliseconds()))
	job.RunTimeout = cmp.Or(job.RunTimeout, float64(waitLimit.Milliseconds()))
	body, err := json.Marshal(job)
	p.w.check(err)
	return string(body)
}

func (p pistonClient) send(method, route, body string) reply {
	return p.w.http(method, "/api/v2/"+route, body,
		"X-API-Key: ", "Authorization: "+p.key, "Content-Type: application/json")
}

func (p pistonClient) execute(job api.PistonJob) (result api.PistonResult) {
	p.w.Helper()
	got := p.send("POST", "execute", p.encode(job))
	if got.status != http.StatusOK {
		p.w.Fatalf("%d %s", got.status, got.body)
	}
	p.w.check(json.Unmarshal([]byte(got.body), &result))
	return result
}

// ending gives a stage's code, signal, status and message.
func ending(stage api.PistonStage) string {
	text, _ := json.Marshal([]any{stage.Code, stage.Signal, stage.Status, stage.Message}) // it cannot fail
	return strings.ReplaceAll(string(text), `"`, "")
}

const endedWell = "[0,null,null,null]"

func testPiston(w world) {
	w, key := w.newKey("--tenant=piston")
	w.skerry("tenants", "set", "piston", "--max-sandboxes=1", "--regions=sjc")
	p := pistonClient{w, key.Secret}
	testPistonLanguages(p)
	testPistonEndings(p)
	testPistonSandboxes(p)
}

func testPistonLanguages(p pistonClient) {
	// Each prints its own version, its argument and its input.
	programs := map[string]string{
		"awk":  `BEGIN { a = ARGV[1]; ARGC = 1; "mawk -W version" | getline v } { print v, a, $0 }`,
		"bash": `echo "$BASH_VERSION $1 $(cat /dev/stdin)"`,
		"c": `#include <math.h>
			#include <stdio.h>
			int main(int n, char **v) { char s[9]; scanf("%8s", s); printf("%s %s %s", __VERSION__, v[(int)sqrt(n)], s); }`,
		"dash":       `echo "$(dpkg-query --show dash) $1 $(cat)"`,
		"javascript": `console.log(process.version, process.argv[2], require('fs').readFileSync(0, 'utf8'))`,
		"perl":       `print "$^V $ARGV[0] ", <STDIN>`,
		"python":     `import sys; print(sys.version, sys.argv[1], input())`,
		"sqlite3":    `select sqlite_version(), arg || ' input' from argv;`,
		"typescript": `import { readFileSync } from 'fs'
			const name: string = require('/usr/local/lib/node_modules/typescript/package.json').version
			console.log(name, process.argv[2], readFileSync('/dev/stdin', 'utf8'))`,
	}
	var runtimes []api.PistonRuntime
	p.w.check(json.Unmarshal([]byte(p.send("GET", "runtimes", "").body), &runtimes))
	p.w.equal(len(runtimes), len(programs))
	const text = `-$(x) '";é`
	for _, runtime := range runtimes {
		got := p.execute(api.PistonJob{
			Language: runtime.Aliases[0], Version: runtime.Version, Args: []string{text}, Stdin: "input",
			Files: []api.PistonFile{source(text, programs[runtime.Language])},
		})
		p.w.equal(got.Language+got.Version+ending(got.Run)+got.Run.Stderr, runtime.Language+runtime.Version+endedWell)
		p.w.contains(got.Run.Stdout, runtime.Version, text+" input")
		p.w.equal(got.Compile != nil, got.Language == "c" || got.Language == "typescript")
	}
}

func testPistonEndings(p pistonClient) {
	w := p.w
	broken := p.execute(pistonJob("c", "int main() { nonsense }"))
	w.equal(ending(*broken.Compile), "[1,null,RE,Exited with error status 1]")
	w.contains(broken.Run.Stderr, "nonsense")
	w.equal(ending(p.execute(pistonJob("sh", "kill -SEGV $$")).Run), "[null,SIGSEGV,SG,Caught fatal signal 11]")

	sleeps := pistonJob("sh", "setsid sleep 999 & sleep 999")
	sleeps.RunTimeout = 100
	w.equal(ending(p.execute(sleeps).Run), "[null,SIGKILL,TO,Time limit exceeded (wall clock)]")
	spins := pistonJob("sh", "while :; do /bin/true; done")
	spins.RunCPUTime = 200
	w.equal(ending(p.execute(spins).Run), "[null,SIGKILL,TO,Time limit exceeded]")

	grows := pistonJob("python", "import sys, time; a = b'x' * (int(sys.argv[1]) << 20); time.sleep(int(sys.argv[2]))")
	grows.RunMemoryLimit = 64 << 20
	grows.Args = []string{"1", "0"}
	w.equal(ending(p.execute(grows).Run), endedWell)
	grows.Args = []string{"80", "999"}
	w.equal(ending(p.execute(grows).Run), "[null,SIGKILL,SG,Memory limit exceeded]")

	small := pistonJob("js", "") // whose program is larger than that
	small.RunMemoryLimit = 64 << 20
	w.equal(ending(p.execute(small).Run), endedWell)

	flood := p.execute(pistonJob("sh", "yes")).Run
	w.equal(fmt.Sprint(ending(flood), len(flood.Stdout)), "[null,SIGKILL,OL,stdout length exceeded]1048576")
	w.contains(ending(p.execute(pistonJob("sh", "yes >&2")).Run), "EL")
}

func testPistonSandboxes(p pistonClient) {
	w := p.w
	job := pistonJob("bash", `xxd -p data/b; ls /tmp; touch /tmp/left
		sudo -n true 2>/dev/null || echo no root; sleep 999 &`)
	job.Files = append(job.Files, api.PistonFile{Name: "data/b", Content: new("/wA="), Encoding: "base64"})
	for range 2 {
		w.equal(p.execute(job).Run.Output, "ff00\nno root\n")
		w.equal(len(w.listed()), 0)
	}

	ctx, leave := context.WithCancel(w.Context())
	defer leave()
	body := strings.NewReader(p.encode(pistonJob("bash", "sleep 999")))
	req, err := http.NewRequestWithContext(ctx, "POST", w.url()+"/api/v2/execute", body)
	w.check(err)
	req.Header.Set("Authorization", "Bearer "+p.key)
	go func() {
		if resp, err := http.DefaultClient.Do(req); err == nil {
			resp.Body.Close()
		}
	}()
	w.eventually("the job has a sandbox", func() bool { return len(w.listed()) == 1 })
	running, err := w.client.Get(w.Context(), w.listed()[0])
	w.check(err)
	w.equal(*running.AllowInternetAccess, false)
	w.equal(p.send("POST", "execute", p.encode(job)).status, http.StatusTooManyRequests)
	leave()
	w.eventually("its sandbox has gone with its client", func() bool { return len(w.listed()) == 0 })

	job.Version = "1.0.0"
	w.contains(p.send("POST", "execute", p.encode(job)).body, `"message":"bash-1.0.0 runtime is unknown"`)
}

func testPistonClients(w world) {
	clients := filepath.Join(repo, ".tools", "piston-clients")
	w.contains(w.exec(filepath.Join(clients, "venv", "bin", "python"), "-B", "piston/client.py"), "None 3 hello !")
	w.contains(w.exec("node", "piston/client.mjs", clients), "0 1 2 3")
}
