package front

import (
	"log"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// noiseEvery is how often the log tells of something that any stranger can cause.
const noiseEvery = 10 * time.Second

// errorLog takes the complaints of net/http, most of which are about clients.
func errorLog(logger *slog.Logger) *log.Logger {
	return log.New(&complaints{logger: logger, noise: rate.Sometimes{Interval: noiseEvery}}, "", 0)
}

type complaints struct {
	logger *slog.Logger
	noise  rate.Sometimes
}

func (c *complaints) Write(line []byte) (int, error) {
	switch text := strings.TrimSpace(string(line)); {
	case strings.HasPrefix(text, "http: panic"), strings.HasPrefix(text, "http2: panic"),
		strings.HasPrefix(text, "http: Accept"):
		c.logger.Error("the server failed", "error", text)
	case strings.HasSuffix(text, ": EOF"): // a balancer's check of the port
	default:
		c.noise.Do(func() { c.logger.Info("a client's connection failed", "error", text) })
	}
	return len(line), nil
}
