package piston

import (
	"encoding/base64"
	"testing"
)

func TestAKeyIsFoundHoweverClientsSendIt(t *testing.T) {
	basic := func(credentials string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))
	}
	for _, header := range []string{"key", "Bearer key", "bearer  key", basic("key"), basic("key:"), basic("ada:key")} {
		if got := keyIn(header); got != "key" {
			t.Errorf("%q has %q", header, got)
		}
	}
}
