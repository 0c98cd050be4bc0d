package launch

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	skerry "skerry.dev/skerry/sdk/go"
)

// keyNamePrefix starts the name of the env file's key. The rest is its salt.
const keyNamePrefix = "env-"

// EnvFile is the path of the file that tells clients where a deployment is.
func EnvFile(dir string) string { return filepath.Join(dir, "env") }

// RemoveEnv removes the env file, whose presence says that the deployment is ready.
func RemoveEnv(dir string) error {
	if err := os.Remove(EnvFile(dir)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// apiKey returns the key for the env file. It is derived from the admin key and
// its own name, so it outlasts restarts and is stored nowhere else. Once
// revoked, it is replaced by another.
func (d Deployment) apiKey(ctx context.Context, admin *skerry.Admin) (string, error) {
	derive := func(name string) string {
		mac := hmac.New(sha256.New, []byte(d.AdminKey))
		mac.Write([]byte(name))
		return api.FormatKey(mac.Sum(nil))
	}
	keys, err := admin.Keys(ctx)
	if err != nil {
		return "", err
	}
	ours := func(k api.Key) bool {
		return strings.HasPrefix(k.Name, keyNamePrefix) && strings.HasSuffix(derive(k.Name), k.Hint)
	}
	if i := slices.IndexFunc(keys, ours); i >= 0 {
		return derive(keys[i].Name), nil
	}
	name := keyNamePrefix + ids.Random()[:8]
	key, err := admin.CreateKey(ctx, api.NewKey{Name: name, Secret: derive(name)})
	return key.Secret, err
}

func (d Deployment) writeEnv(apiKey string) error {
	_, port, _ := net.SplitHostPort(d.Gateway.String())
	domain := "localhost:" + port
	if d.TLS != nil {
		domain = cmp.Or(d.TLS.Domain, domain)
	}
	var text []byte
	for _, pair := range [][2]string{
		{"E2B_API_URL", d.URL()},
		{"E2B_SANDBOX_URL", d.URL()},
		{"E2B_VOLUME_API_URL", d.URL()},
		{"E2B_DOMAIN", domain},
		{"E2B_API_KEY", apiKey},
		{"SKERRY_ADMIN_KEY", d.AdminKey},
	} {
		text = fmt.Appendf(text, "export %s=%s\n", pair[0], pair[1])
	}
	return renameio.WriteFile(EnvFile(d.Dir), text, 0o600, renameio.IgnoreUmask())
}
