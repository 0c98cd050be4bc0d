package bucket

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/region/telemetry"
)

// Measure returns b, and counts and times what it is asked.
func Measure(b Bucket, out telemetry.Outputs) Bucket {
	m := measured{
		Bucket:  b,
		seconds: out.Timers("skerry_store_seconds", "Time that requests to the region's store took.", "operation"),
		errors: out.Counters("skerry_store_errors_total",
			"Requests to the store that failed. A missing object is no failure.", "operation"),
	}
	for _, operation := range []string{"put", "sync", "get", "stat", "move", "delete", "list"} {
		m.errors.WithLabelValues(operation)
	}
	return m
}

type measured struct {
	Bucket
	seconds *prometheus.HistogramVec
	errors  *prometheus.CounterVec
}

func (m measured) count(operation string, began time.Time, err *error) {
	m.seconds.WithLabelValues(operation).Observe(time.Since(began).Seconds())
	if *err != nil && !errors.Is(*err, fs.ErrNotExist) && !errors.Is(*err, context.Canceled) {
		m.errors.WithLabelValues(operation).Inc()
	}
}

func (m measured) Put(ctx context.Context, name string, data []byte) (err error) {
	defer m.count("put", time.Now(), &err)
	return m.Bucket.Put(ctx, name, data)
}

func (m measured) Sync(ctx context.Context, prefix string) (err error) {
	defer m.count("sync", time.Now(), &err)
	return m.Bucket.Sync(ctx, prefix)
}

func (m measured) Get(ctx context.Context, name string, limit int64) (_ []byte, err error) {
	defer m.count("get", time.Now(), &err)
	return m.Bucket.Get(ctx, name, limit)
}

func (m measured) Stat(ctx context.Context, name string) (_ time.Time, err error) {
	defer m.count("stat", time.Now(), &err)
	return m.Bucket.Stat(ctx, name)
}

func (m measured) Move(ctx context.Context, from, to string) (err error) {
	defer m.count("move", time.Now(), &err)
	return m.Bucket.Move(ctx, from, to)
}

func (m measured) Delete(ctx context.Context, name string) (err error) {
	defer m.count("delete", time.Now(), &err)
	return m.Bucket.Delete(ctx, name)
}

func (m measured) List(ctx context.Context, prefix string, visit func(name string) error) (err error) {
	defer m.count("list", time.Now(), &err)
	return m.Bucket.List(ctx, prefix, visit)
}

func (m measured) GetRange(ctx context.Context, name string, offset, length int64) (_ []byte, err error) {
	defer m.count("get", time.Now(), &err)
	return m.Bucket.GetRange(ctx, name, offset, length)
}

func (m measured) DeleteAll(ctx context.Context, names []string) (err error) {
	defer m.count("delete", time.Now(), &err)
	return m.Bucket.DeleteAll(ctx, names)
}

func (m measured) Scan(ctx context.Context, prefix string, visit func(Entry) error) (err error) {
	defer m.count("list", time.Now(), &err)
	return m.Bucket.Scan(ctx, prefix, visit)
}
