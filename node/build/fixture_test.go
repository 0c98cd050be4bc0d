package build

import (
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestLogFixtures(t *testing.T) {
	const contents = `lines {unix_ms: 1000 level: "info" step: "1" text: "Collecting numpy"}
		lines {unix_ms: 2000 level: "error" step: "finalize" text: "exit 1"}`
	storedtest.Each(t, "build-log", buildpb.Format, func(t *testing.T, dir string) {
		storedtest.Check(t, logs{dir}.keep(&log{lines: storedtest.Parse[buildpb.Log](t, contents).Lines}, "b1"))
	}, func(t *testing.T, dir string) {
		lines, err := logs{dir}.read("b1")
		storedtest.Check(t, err)
		storedtest.Holds(t, &buildpb.Log{Lines: lines}, contents)

		storedtest.Edit(t, filepath.Join(dir, "b1"), storedtest.LaterMessage)
		storedtest.Refused(t, dir, "b1", func() error { _, err := logs{dir}.read("b1"); return err })
	})
}

func TestSettingsFixtures(t *testing.T) {
	const contents = `user: "web" workdir: "/srv" env {key: "PORT" value: "8000"}
		start_command: "serve" ready_command: "curl localhost:8000"`
	name := filepath.Base(buildpb.SettingsFile)
	storedtest.Each(t, "image-settings", buildpb.Format, func(t *testing.T, dir string) {
		settings := storedtest.Parse[buildpb.Settings](t, contents)
		settings.Format = buildpb.Format
		text, _ := protojson.MarshalOptions{Multiline: true}.Marshal(settings)
		storedtest.Check(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
	}, func(t *testing.T, dir string) {
		text, _ := os.ReadFile(filepath.Join(dir, name))
		settings, err := buildpb.ParseSettings(text)
		storedtest.Check(t, err)
		storedtest.Holds(t, settings, contents)
		storedtest.Refused(t, dir, name, func() error {
			_, err := buildpb.ParseSettings(storedtest.LaterJSON("format")(text))
			return err
		})
	})
}
