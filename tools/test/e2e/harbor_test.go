//go:build e2e

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A harborTask is a task as Harbor reads it from a folder. In each text, NUMBER stands for the
// task's number, so that no two tasks have the same image.
type harborTask struct {
	name string
	// from is the image that the Dockerfile starts from, or empty for the stock one.
	from string
	// steps follow FROM in the Dockerfile. Its context has data.txt, with the number.
	steps string
	// settings end task.toml, and start in its table [environment].
	settings string
	solution string
	// check is the command that says whether the task has been solved.
	check string
}

var harborTasks = []harborTask{
	{
		name:     "files",
		steps:    "WORKDIR /app\nCOPY data.txt /app/\nRUN seq 1000 >numbers-NUMBER",
		solution: "cat data.txt numbers-NUMBER | wc -l >answer",
		check:    `[ "$(cat /app/answer /app/data.txt | xargs)" = "1001 NUMBER" ]`,
	},
	{
		name: "repository",
		steps: "ENV FIXED=fix-NUMBER\nWORKDIR /testbed\n" +
			`RUN git init -q . && echo "def answer(): return 'bug'" >module.py && git add module.py`,
		solution: `sed -i "s/bug/$FIXED/" module.py`,
		check:    `git diff | grep -q fix-NUMBER && python3 -c "import module; assert module.answer() == 'fix-NUMBER'"`,
	},
	{
		name:     "user",
		steps:    "RUN useradd --create-home --uid 20NUMBER agent\nWORKDIR /home/agent",
		settings: "[agent]\nuser = 'agent'",
		solution: "id -u >answer",
		check:    `[ "$(stat -c %U answer) $(cat answer)" = "agent 20NUMBER" ]`,
	},
	{
		name:     "size",
		steps:    "RUN echo NUMBER >/number",
		settings: "cpus = 1\nmemory_mb = 512",
		solution: "free -m | awk '/^Mem/ { print $2 }' >/answer",
		check:    `[ "$(cat /answer)" -le 512 ] && [ "$(cat /number)" = NUMBER ]`,
	},
	{
		name:     "template",
		from:     "template/staged",
		steps:    "RUN echo NUMBER >/number",
		solution: "cat /staged /number >/answer",
		check:    `[ "$(xargs </answer)" = "built NUMBER" ]`,
	},
	{
		name:     "server",
		steps:    "COPY data.txt /srv/index.html",
		settings: "network_mode = 'no-network'",
		solution: "setsid python3 -m http.server --directory /srv 8000 >/dev/null 2>&1 &",
		check:    `[ "$(curl -s --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:8000)" = NUMBER ]`,
	},
}

// TestHarbor runs Harbor's own command as docs/evaluations.md does.
func TestHarbor(t *testing.T) {
	long(t)
	if _, err := exec.LookPath(harborCommand); err != nil {
		t.Skip("NOT run, since Harbor is not installed; `make suites` installs it with micromamba")
	}
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--nodes=2", "--pool=0")

	w.run("25 tasks at once", func(w world) {
		w.build("staged", w.dockerfile(
			"FROM e2bdev/base AS first", "RUN echo built >/result", "FROM e2bdev/base", "COPY --from=first /result /staged"))
		tasks := w.TempDir()
		for i := range 25 {
			w.writeHarborTask(tasks, harborTasks[i%len(harborTasks)], 10+i)
		}
		w.equal(w.harborRewards(tasks), "map[1:25]")
		w.awaitSandboxes("sjc", 0)
	})
	w.run("attempts that build one template at once, and fail their task", func(w world) {
		unsolved := harborTasks[0]
		unsolved.solution = "echo 0 >answer"
		tasks := w.TempDir()
		w.writeHarborTask(tasks, unsolved, 99)
		w.equal(w.harborRewards(tasks, "--n-attempts=8"), "map[0:8]")
	})
}

var harborCommand = filepath.Join(repo, ".tools", "harbor", "bin", "harbor")

func (w world) writeHarborTask(tasks string, task harborTask, number int) {
	w.Helper()
	const shell = "#!/bin/bash\n"
	for name, text := range map[string]string{
		"instruction.md":         "Do what the solution does.",
		"task.toml":              "[environment]\n" + task.settings,
		"environment/Dockerfile": "FROM " + cmp.Or(task.from, "e2bdev/base") + "\n" + task.steps,
		"environment/data.txt":   "NUMBER",
		"solution/solve.sh":      shell + task.solution,
		"tests/test.sh":          shell + "if " + task.check + "; then echo 1; else echo 0; fi >/logs/verifier/reward.txt",
	} {
		dir := filepath.Join(tasks, fmt.Sprintf("%s-%d", task.name, number))
		w.putFile(dir, name, strings.ReplaceAll(text, "NUMBER", fmt.Sprint(number))+"\n")
	}
}

// harborRewards runs the oracle agent, and counts the trials by their reward or their error.
func (w world) harborRewards(tasks string, flags ...string) map[string]int {
	w.Helper()
	jobs := w.TempDir()
	args := []string{
		// Without the last two, Harbor and a library of its own would call their makers.
		"HOME=" + w.TempDir(), "HARBOR_TELEMETRY=off", "LITELLM_LOCAL_MODEL_COST_MAP=True",
		harborCommand, "run", "-p", tasks, "-a", "oracle", "-e", "e2b", "-n", "25", "-o", jobs, "--quiet", "--yes",
	}
	w.Log(w.exec("env", append(args, flags...)...))

	results, err := filepath.Glob(filepath.Join(jobs, "*", "*", "result.json"))
	w.check(err)
	outcomes := map[string]int{}
	for _, file := range results {
		var trial struct {
			Task     string `json:"task_name"`
			Verifier struct {
				Rewards struct{ Reward float64 }
			} `json:"verifier_result"`
			Exception struct {
				Message string `json:"exception_message"`
			} `json:"exception_info"`
		}
		w.check(json.Unmarshal([]byte(w.fileText(file)), &trial))
		outcome := cmp.Or(trial.Exception.Message, fmt.Sprint(trial.Verifier.Rewards.Reward))
		w.Logf("%s: %s", trial.Task, outcome)
		outcomes[outcome]++
	}
	return outcomes
}
