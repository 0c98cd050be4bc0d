package bench

import (
	"strings"
	"testing"
)

func TestCheckNamesWhatIsMissing(t *testing.T) {
	for want, cfg := range map[string]Config{
		`there is no part "speed"`:           {Parts: []string{"latency", "speed"}},
		"the part sdk needs --js-sdk":        {Parts: []string{"sdk"}},
		"the part workerd needs --workerd":   {Parts: []string{"workerd"}, World: "dir"},
		"the part churn needs --world":       {Parts: []string{"churn"}},
		"the part churn needs --metrics-url": {Parts: []string{"churn"}, World: "dir"},
	} {
		if err := cfg.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	complete := Config{Parts: Parts(), JSSDK: "dir", World: "dir", MetricsURL: "url", Workerd: "file"}
	if err := complete.Check(); err != nil {
		t.Error(err)
	}
}
