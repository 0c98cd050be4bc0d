// Package endpoints knows which deployment the skerry command talks to: one that
// the user has saved under a name, or that of the variables of DIR/env.
package endpoints

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

// The variables that choose an endpoint.
const (
	NameVariable     = "SKERRY_ENDPOINT"
	URLVariable      = "E2B_API_URL"
	APIKeyVariable   = "E2B_API_KEY"
	AdminKeyVariable = "SKERRY_ADMIN_KEY"
)

// RegistryPasswordVariable has the password for a build's registry, since other users
// can see a command's arguments.
const RegistryPasswordVariable = "SKERRY_REGISTRY_PASSWORD"

// An Endpoint is a gateway and its keys. The three always come from one place, so that
// no key goes to another deployment.
type Endpoint struct {
	// Name is empty for that of the variables.
	Name     string `json:"name"`
	URL      string `json:"url"`
	APIKey   string `json:"apiKey,omitempty"`
	AdminKey string `json:"adminKey,omitempty"`
}

// FromVariables returns an endpoint with no URL if they name none.
func FromVariables() Endpoint {
	return Endpoint{
		URL:      strings.TrimRight(os.Getenv(URLVariable), "/"),
		APIKey:   os.Getenv(APIKeyVariable),
		AdminKey: os.Getenv(AdminKeyVariable),
	}
}

// Choose returns the first there is of: the saved endpoint of that name, the one that
// NameVariable names, that of the variables, and the saved one that is in use.
func Choose(name string) (Endpoint, error) {
	name = cmp.Or(name, os.Getenv(NameVariable))
	if e := FromVariables(); name == "" && e.URL != "" {
		return e, nil
	}
	saved, err := Load()
	if err != nil {
		return Endpoint{}, err
	}
	name = cmp.Or(name, saved.Current)
	if name == "" {
		return Endpoint{}, fmt.Errorf("%s is not set, and no saved endpoint is in use; run `. DIR/env`, with the DIR of "+
			"skerry dev or skerry serve, or see `skerry endpoint --help`", URLVariable)
	}
	return saved.Find(name)
}

// Key returns the key that APIKeyVariable or AdminKeyVariable stands for.
func (e Endpoint) Key(variable string) (string, error) {
	key, kind := e.APIKey, "API"
	if variable == AdminKeyVariable {
		key, kind = e.AdminKey, "admin"
	}
	switch {
	case key != "":
		return key, nil
	case e.Name == "":
		return "", fmt.Errorf("%s is not set; run `. DIR/env`, with the DIR of skerry dev or skerry serve", variable)
	}
	return "", fmt.Errorf("endpoint %s has no %s key; give it one with `skerry endpoint add --replace %[1]s %[3]s`",
		e.Name, kind, e.URL)
}
