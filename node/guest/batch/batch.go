// Package batch runs a guestpb.Batch: it writes the files, and runs each stage under its limits.
package batch

import (
	"context"
	"encoding/json"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// workDir is where Piston's programs expect to be.
	workDir = "/box/submission"
	// nobody has no sudo, with which a program could leave its cgroup and so its limits.
	nobody = 65534
)

var user = account.User{Name: "nobody", Home: "/tmp", Shell: "/bin/sh", UID: nobody, GID: nobody}

// A Service serves guestpb.BatchPath.
type Service struct{ Spawner *spawn.Spawner }

// ServeHTTP implements http.Handler. If the caller leaves, the stage that runs is killed.
func (s Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var batch guestpb.Batch
	if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = http.NewResponseController(w).Flush() // a gateway waits longer for an answer that has begun

	var result guestpb.BatchResult
	var err error
	result.Stages, err = s.run(r.Context(), batch)
	if err != nil {
		result.Problem = err.Error()
	}
	_ = json.NewEncoder(w).Encode(result) // fails only if the caller has left
}

func (s Service) run(ctx context.Context, batch guestpb.Batch) (results []guestpb.StageResult, _ error) {
	if err := writeFiles(batch.Files); err != nil {
		return nil, err
	}
	for _, stage := range batch.Stages {
		result, err := s.runStage(ctx, stage, batch.Env)
		if err != nil {
			return results, err
		}
		results = append(results, result)
		if !result.Succeeded() {
			break
		}
	}
	return results, nil
}

func writeFiles(files []guestpb.BatchFile) error {
	if err := os.MkdirAll(workDir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(workDir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		if err := root.MkdirAll(filepath.Dir(file.Path), 0o755); err != nil {
			return err
		}
		if err := root.WriteFile(file.Path, file.Content, 0o644); err != nil {
			return err
		}
	}
	return filepath.WalkDir(workDir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}
