package certs

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// zapTo puts what certmagic says into our own log.
func zapTo(logger *slog.Logger) *zap.Logger { return zap.New(slogCore{logger.With("part", "acme")}) }

type slogCore struct{ logger *slog.Logger }

// levelOf relies on both having debug, info, warn and error in a row, with info at zero.
func levelOf(level zapcore.Level) slog.Level {
	return min(slog.Level(level)*slog.LevelWarn, slog.LevelError)
}

func attrsOf(fields []zapcore.Field) (attrs []any) {
	values := zapcore.NewMapObjectEncoder()
	for _, field := range fields {
		field.AddTo(values)
	}
	for _, key := range slices.Sorted(maps.Keys(values.Fields)) {
		attrs = append(attrs, slog.Any(key, values.Fields[key]))
	}
	return attrs
}

func (c slogCore) Enabled(level zapcore.Level) bool {
	return c.logger.Enabled(context.Background(), levelOf(level))
}

func (c slogCore) With(fields []zapcore.Field) zapcore.Core {
	return slogCore{c.logger.With(attrsOf(fields)...)}
}

func (c slogCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if c.Enabled(entry.Level) {
		return checked.AddCore(entry, c)
	}
	return checked
}

func (c slogCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	c.logger.Log(context.Background(), levelOf(entry.Level), entry.Message, attrsOf(fields)...)
	return nil
}

func (slogCore) Sync() error { return nil }
