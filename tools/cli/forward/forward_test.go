package forward

import "testing"

func TestParsePorts(t *testing.T) {
	for text, want := range map[string]Ports{"80": {80, 80}, "8080:80": {8080, 80}, "0:65535": {0, 65535}} {
		if got, err := ParsePorts(text); got != want || err != nil {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "80:0", "65536", "-1", ":80", "80:", "http", "1:2:3"} {
		if got, err := ParsePorts(text); err == nil {
			t.Errorf("%q gave %v", text, got)
		}
	}
}
