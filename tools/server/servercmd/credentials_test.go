package servercmd

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/rebuild"
)

const firstHost = "fra-scheduler-1"

// tenant returns a client with a new key.
func (c *cluster) tenant(name string) (*skerry.Client, api.Key) {
	key, err := c.admin.CreateKey(c.Context(), api.NewKey{Name: name})
	c.check(err)
	client := skerry.New("http://"+c.hosts[firstHost].listen, key.Secret)
	c.Cleanup(client.Close)
	return client, key
}

// open has a member open a secret, as the first host's scheduler has it now.
func (c *cluster) open(member *identity.Credentials, name string) (string, error) {
	dir := join.Host(c.hosts[firstHost].dir).Dir(identity.Scheduler)
	d, err := directory.ReadFile(filepath.Join(dir, "directory"))
	c.check(err)
	return member.Keys.Unseal(networkpb.SecretUse("default", name), d.Secret("default", name).GetSealed())
}

func (c *cluster) awaitOpens(host, name, want string) {
	c.Helper()
	c.eventually(host+" opens "+name, func() error {
		if value, err := c.open(c.credentials(host, identity.Scheduler), name); value != want {
			return fmt.Errorf("got %q: %w", value, err)
		}
		return nil
	})
}

func TestARotationShutsOutARemovedMember(t *testing.T) {
	c := newCluster(t)
	c.add("own", 1, "default")
	c.add("sjc", 1)
	c.eventually("all are members", func() error {
		regions, err := c.admin.Status(t.Context())
		if len(regions) != 3 || slices.ContainsFunc(regions, func(r api.RegionStatus) bool { return r.Leader == "" }) {
			return errors.Join(errors.New("a region has no leader"), err)
		}
		return nil
	})
	client, _ := c.tenant("k")
	_, err := client.CreateSecret(t.Context(), api.NewSecret{Name: "token", Value: "kept"})
	c.check(err)
	c.awaitOpens("own-scheduler-1", "token", "kept")
	if c.credentials("own-scheduler-1", identity.Scheduler).Keys.SigningKey() != nil {
		t.Error("a reserved region has joined with the signing key")
	}

	c.check(c.admin.RemoveRegion(t.Context(), "own", true))
	rotation, err := c.admin.RotateCredentials(t.Context(), api.NewRotation{})
	if err != nil || rotation.Generation != 1 || len(rotation.Behind)+rotation.SecretsLeft > 0 {
		t.Fatalf("%+v, %v", rotation, err)
	}
	c.eventually("the removed member's keys are of no use", func() error {
		if _, err := c.open(c.credentials("own-scheduler-1", identity.Scheduler), "token"); err == nil {
			return errors.New("it opens the secret")
		}
		return nil
	})
	// One that joins later gets the new keys, though its token holds only the original ones.
	c.add("sin", 1)
	for _, host := range []string{firstHost, "sjc-scheduler-1", "sin-scheduler-1"} {
		c.awaitOpens(host, "token", "kept")
	}
}

func TestANewHostOpensABackupsSecretsWhateverWasRotated(t *testing.T) {
	c := newCluster(t)
	client, _ := c.tenant("k")
	_, err := client.CreateSecret(t.Context(), api.NewSecret{Name: "token", Value: "kept"})
	c.check(err)
	var files []string
	for range 2 {
		backup, err := c.admin.Backup(t.Context(), false)
		c.check(err)
		data, err := io.ReadAll(backup)
		files = append(files, filepath.Join(t.TempDir(), "backup"))
		c.check(errors.Join(err, backup.Close(), os.WriteFile(files[len(files)-1], data, 0o600)))
		_, err = c.admin.RotateCredentials(t.Context(), api.NewRotation{RevokeTokens: true})
		c.check(err)
	}
	first := c.hosts[firstHost]
	for _, file := range files {
		c.check(first.stop())
		c.check(os.RemoveAll(first.dir))
		c.restore(file, first.dir)
		c.start(first)
		c.finishRestore()
		c.awaitOpens(firstHost, "token", "kept")
	}
}

func (c *cluster) restore(file, dir string) {
	backup, err := os.Open(file)
	c.check(err)
	defer backup.Close()
	plan, err := rebuild.Restore{
		Dir:      dir,
		File:     backup,
		AdminKey: c.adminKey,
		Roles:    []identity.Role{identity.Gateway, identity.Scheduler},
	}.Plan()
	c.check(err)
	defer plan.Close()
	c.check(plan.Commit())
}

// finishRestore waits for the federation to be held.
func (c *cluster) finishRestore() {
	c.eventually("the hold is ended", func() error {
		result, err := c.admin.FinishRestore(c.Context(), api.FinishRestore{Partial: true})
		if err == nil && !slices.Contains(result.Held, "the federation") {
			return fmt.Errorf("only %q are held", result.Held)
		}
		return err
	})
}

func TestAnOldCopyOfTheFederationGivesNoKeyBackAndLosesNone(t *testing.T) {
	c := newCluster(t)
	first := c.hosts[firstHost]
	scheduler, old := join.Host(first.dir).Dir(identity.Scheduler), filepath.Join(t.TempDir(), "old")
	revoked, key := c.tenant("revoked")
	c.check(first.stop())
	c.check(os.CopyFS(old, os.DirFS(scheduler)))
	c.start(first)
	c.await("fra: fra-scheduler-1*")
	c.check(c.admin.RevokeKey(t.Context(), key.ID))
	newer, _ := c.tenant("newer")
	_, err := newer.CreateSecret(t.Context(), api.NewSecret{Name: "token", Value: "kept"})
	c.check(err)

	c.check(first.stop())
	c.check(errors.Join(os.RemoveAll(scheduler), os.Rename(old, scheduler)))
	c.start(first)
	c.finishRestore()
	c.await("fra: fra-scheduler-1*")
	_, err = newer.CreateSecret(t.Context(), api.NewSecret{Name: "another", Value: "made since"})
	c.check(err)
	c.awaitOpens(firstHost, "token", "kept")
	c.awaitOpens(firstHost, "another", "made since")
	_, err = revoked.CreateSecret(t.Context(), api.NewSecret{Name: "third", Value: "x"})
	if skerry.StatusOf(err) != http.StatusUnauthorized {
		t.Errorf("the revoked key got %v", err)
	}
}
